"""Fetches a project's source, and gives each attempt a copy of it."""
