"""Stand-ins for what a test cannot have: GitHub, accelerators and real secrets."""
