"""matrix.yaml: its model, its errors and its expansion into cells."""
