"""Run by `webhooks-admin migrate`, inside the transaction that it opened."""

from alembic import context

from webhooks_admin.db.models import Base

context.configure(connection=context.config.attributes["connection"], target_metadata=Base.metadata)
context.run_migrations()
