"""Turns a test process's output into a status, and says when to retry or reuse a result."""
