"""Who may read and write, and how often."""
