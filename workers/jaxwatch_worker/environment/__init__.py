"""Resolves a cell into a lock, and installs that lock."""
