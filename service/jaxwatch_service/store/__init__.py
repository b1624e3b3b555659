"""The database, which is the only state that jaxwatch shares."""

# Every module that declares tables, so that the schema is whole wherever the store is used.
from jaxwatch_service.store import advice_tables, github_tables, history_tables, tables

__all__ = ["advice_tables", "github_tables", "history_tables", "tables"]
