"""Builds the project, and the dependencies that come as source."""
