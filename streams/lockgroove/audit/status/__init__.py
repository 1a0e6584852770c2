"""What `lockgroove status` and the console's overview show. Start at `monitor`."""
