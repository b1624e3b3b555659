"""Reads the files in which people have an environment. `read.read_environment_file` takes any of them."""
