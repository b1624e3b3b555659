"""Real servers that a test starts on loopback, and empty databases."""
