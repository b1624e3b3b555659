"""Works out what a project's tests need, for `jaxwatch init` and for a suite that sets no requirements."""
