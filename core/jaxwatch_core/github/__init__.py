"""What jaxwatch reads from GitHub and says there, with no I/O."""
