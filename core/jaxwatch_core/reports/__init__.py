"""Sums up results for people: culprit cards, causes, health, grids and comparisons."""
