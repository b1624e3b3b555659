"""Turns a proved pair of environments into a culprit, with its tests and its pin."""
