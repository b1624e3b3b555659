"""What to do about a project's results, and what is about to break. Each finding cites the jobs behind it."""
