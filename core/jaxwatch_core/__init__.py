"""The logic of jaxwatch, with no I/O."""
