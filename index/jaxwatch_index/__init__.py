"""Reads package index listings, for the service and the workers alike."""
