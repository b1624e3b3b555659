"""Turns the script, notebook or `--run` command of `jaxwatch bisect` into a source and a suite, on this machine."""
