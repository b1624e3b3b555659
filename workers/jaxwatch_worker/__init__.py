"""The worker: fetches sources, builds environments and runs tests."""
