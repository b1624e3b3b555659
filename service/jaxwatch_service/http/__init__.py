"""The HTTP application: the REST API and the pages."""
