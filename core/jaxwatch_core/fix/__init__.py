"""Finds and proves a remedy for each culprit."""
