"""Turns a proved good and bad environment into a culprit, with its tests and its pin."""
