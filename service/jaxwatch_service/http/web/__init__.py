"""The dashboard's pages and badges."""
