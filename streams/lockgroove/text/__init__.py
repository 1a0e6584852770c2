"""Text that people write and read: files, JSON Lines, times and terminal output."""
