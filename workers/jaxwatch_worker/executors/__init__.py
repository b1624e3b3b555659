"""The ways to run a command: as a process, or in a container."""
