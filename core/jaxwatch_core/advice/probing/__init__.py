"""The search behind `jaxwatch advise`, which runs probes on older and newer releases."""
