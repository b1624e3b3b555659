"""Moves a run from its request to its end, with its regressions, searches and advice."""
