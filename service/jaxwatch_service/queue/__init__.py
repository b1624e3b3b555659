"""The job queue: which worker gets which job, and for how long. Start with `job_queue`, which lists a job's states."""
