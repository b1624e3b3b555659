"""The worker's machine: its hardware, its disk and its cache folder."""
