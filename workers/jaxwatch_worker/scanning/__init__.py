"""What a worker does for a scan: parses a source, reads its requirements, and keeps the releases' tables of names."""
