"""Turns a cell's package choices into a lock."""
