"""Deletes old runs, but none that something still depends on."""
