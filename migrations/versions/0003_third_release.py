"""From release 0.2 to 0.3. Its steps are in `third_release/`, a file for each subject.

It declares no `oldest_code`, and so shuts out release 0.2, which would not keep the new columns up to date.
"""

from pathlib import Path

from alembic.util import load_python_file

revision = "0003"
down_revision = "0002"

# Those that take a lock and are quick come first, so that giving way to another user of a table wastes no long work.
STEPS = (
    "processes",
    "access",
    "endpoints",
    "plans",
    "pulling",
    "chunked_work",
    "recovering",
    "incidents",
    "measuring",
    "mail",
    "history",
)


def upgrade() -> None:
    for step in STEPS:
        load_python_file(Path(__file__).parents[1] / "third_release", f"{step}.py").upgrade()
