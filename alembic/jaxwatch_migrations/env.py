"""Migrations run on the connection that jaxwatch passes in."""

from alembic import context

from jaxwatch_service.store.tables import Table

context.configure(
    connection=context.config.attributes["connection"], target_metadata=Table.metadata, render_as_batch=True
)
with context.begin_transaction():
    context.run_migrations()
