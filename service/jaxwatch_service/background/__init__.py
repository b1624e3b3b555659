"""The loops that run beside the HTTP server."""
