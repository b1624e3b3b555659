"""HTTP clients that several programs need: for package indexes, and for the service."""
