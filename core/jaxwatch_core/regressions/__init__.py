"""Decides when a regression opens, where its search starts, and how it ends."""
