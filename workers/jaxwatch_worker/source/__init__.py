"""Fetches a project's source, and lays it out for an attempt."""
