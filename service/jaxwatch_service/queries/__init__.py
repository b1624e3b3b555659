"""Reads the store, mostly into the API's documents. Nothing here writes."""
