"""The rules for when runs start, which job goes next and which worker may take it."""
