"""The search behind `jaxwatch advise`, which runs probes on older and newer releases.

`find_bounds` is the entry point. For each package it calls `passing_range`, which reads the runs so far into a
`release_table` and lets `next_releases` choose what to run. It then calls `date_changes`, to find the first release
that warns of something (`first_warning`) or that lacks something (`inspector`).
"""
