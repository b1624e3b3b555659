import os

from hypothesis import settings

pytest_plugins = ["support.fixtures.github", "support.fixtures.service", "support.fixtures.workspace"]

# pytest-xdist's workers get a width from readline, and it would wrap the output of the commands that tests run.
os.environ.pop("COLUMNS", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
