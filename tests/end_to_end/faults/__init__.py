"""Real processes, harmed on purpose. docs/reliability.md describes the suite."""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.tools.{name}" for name in ("audit", "catalogue", "network", "rig")))
