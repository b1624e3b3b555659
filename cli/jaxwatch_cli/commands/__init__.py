"""What each command does. main.py imports these only when needed, to start quickly."""
