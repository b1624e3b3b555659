from hypothesis import settings

pytest_plugins = ["support.fixtures.github", "support.fixtures.service", "support.fixtures.workspace"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
