"""The service: the store, the queue, the reconciler and the HTTP interfaces."""
