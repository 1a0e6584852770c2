"""What a deployment is told to do: its topology, compiled, and its version."""
