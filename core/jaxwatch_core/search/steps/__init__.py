"""The steps of a search. Each takes a good and a bad environment, and brings the two closer."""
