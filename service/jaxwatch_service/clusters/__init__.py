"""Starts one-job workers on Kubernetes and Slurm."""
