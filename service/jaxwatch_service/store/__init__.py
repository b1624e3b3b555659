"""The database, which is the only state that jaxwatch shares."""
