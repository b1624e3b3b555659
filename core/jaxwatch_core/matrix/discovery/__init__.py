"""Works out a first matrix from a project's own files and the index's listings, for `jaxwatch init`."""
