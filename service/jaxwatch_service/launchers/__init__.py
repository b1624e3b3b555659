"""Starts workers on Kubernetes and Slurm."""
