"""Exchange rows with a remote directory or blob container."""
