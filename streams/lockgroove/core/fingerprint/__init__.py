"""What counts as the same data: canonical JSON, paths, masks and the fingerprint itself."""
