"""Collects the results of a suite, from jaxwatch's pytest plugin or from JUnit XML."""
