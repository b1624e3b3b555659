"""What the user's own command, the *fixer*, is told about a breakage, and the review of what it then changed.

`brief` writes what it is told. `review` objects to changes that make tests pass without mending anything: it compares
Python code with `weakening`, and configuration with `settings`.
"""
