"""The documents of the REST API, which are also what `--json` prints."""
