"""GitHub: webhooks in, and checks, comments and issues out."""
