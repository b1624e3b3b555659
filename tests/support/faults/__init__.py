"""Runs jaxwatch through seeded faults, and checks that what it records stays true."""
