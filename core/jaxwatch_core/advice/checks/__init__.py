"""The findings that can be read from a run's results, without further probes."""
