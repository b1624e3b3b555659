"""Bisects one test over a list of candidates, with runs that may be flaky. Start reading at `narrowing.py`."""
