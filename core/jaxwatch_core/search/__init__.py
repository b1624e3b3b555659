"""The search for a regression's cause, as a pure function from what is known to what to do next.

The steps read as straight-line code. One that lacks a result raises `ResultsNeeded`; the service runs those tasks and
calls `search` again from the top. Nothing is remembered but the results, so a restart loses nothing.
"""
