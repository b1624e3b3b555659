"""The job queue: which worker gets which job, and for how long."""
