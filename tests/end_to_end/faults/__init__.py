"""Real processes, harmed on purpose. docs/reliability.md describes the suite."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.audit", f"{__name__}.catalogue", f"{__name__}.rig")
