"""The worker's machine: its hardware, its disk, its variables and its cache folder."""
