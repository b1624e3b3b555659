"""Finds a Python, reads requirements, and runs uv."""
