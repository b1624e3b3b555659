"""Turns the ends that are environment files into locks. `widening.with_files_resolved` does it all."""
