"""What a machine keeps between jobs, and how that is checked and evicted."""
