"""The text of comments, issues, notifications and job summaries."""
