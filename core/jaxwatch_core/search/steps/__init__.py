"""The steps of a search. Each one narrows the distance between a good and a bad environment."""
