"""What every long-running process needs: logs, secrets, an HTTP server and GC settings."""
