"""Migrates as a later release would: with this one's migrations, and more."""

import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

from tests.support.store import migrated
from webhooks_admin import resources
from webhooks_admin.db.upkeep import migrating
from webhooks_admin.db.upkeep.schema import revisions

BUSY_TABLES = ("endpoints", "messages", "deliveries", "attempts")

_MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision = "{revision}", "{previous}"
{declaration}

def upgrade():
    for table in {tables}:
        op.add_column(table, sa.Column("added_in_{revision}", sa.Text(), nullable=True))
"""


def later_revision(steps):
    return f"{int(revisions()[-1]) + steps:04}"


def migrate_further(settings, *oldest_codes):
    """One migration for each of `oldest_codes`, which adds a column to the busy tables. None declares nothing."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(shutil.copytree(resources.folder("migrations"), Path(folder, "migrations")))
        for step, oldest_code in enumerate(oldest_codes):
            revision, previous = later_revision(step + 1), later_revision(step)
            declaration = f"oldest_code = {oldest_code!r}" if oldest_code else ""
            source = _MIGRATION.format(
                revision=revision, previous=previous, declaration=declaration, tables=BUSY_TABLES
            )
            (copy / "versions" / f"{revision}_more.py").write_text(source)
        known = [*revisions(), revision]
        # Only `migrating` is the later release. Whatever else runs in this process stays this one.
        with patch.object(migrating, "_FOLDER", copy), patch.object(migrating, "revisions", lambda: known):
            migrated(settings)
