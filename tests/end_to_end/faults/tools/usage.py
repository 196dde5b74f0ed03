"""Holds the usage that the API reports against a count of the history."""

from collections import Counter
from collections.abc import Callable
from datetime import date, timedelta

from tests.support.api import Api

_DAY = 86_400_000_000
_COUNT = f"""
    SELECT 'messages', tenant, created_at / {_DAY}, count(*) FROM messages WHERE NOT is_test GROUP BY 2, 3
    UNION ALL
    SELECT 'payload_bytes', tenant, created_at / {_DAY}, sum(size) FROM messages JOIN payloads ON message_id = id
    WHERE NOT is_test GROUP BY 2, 3
    UNION ALL
    SELECT 'attempts', tenant, started_at / {_DAY}, count(*) FROM attempts GROUP BY 2, 3
"""


def audit_usage(api: Api, query: Callable[[str], list[tuple]]) -> None:
    """Nothing may have been pruned. An erased tenant has no history, and so must have no usage."""
    counted = Counter(
        {
            (name, tenant, str(date(1970, 1, 1) + timedelta(days))): int(amount)
            for name, tenant, days, amount in query(_COUNT)
            if tenant != "_system"
        }
    )
    reported = Counter(
        {
            (name, row["tenant"], row["day"]): row[name]
            for row in api.every("/usage")
            for name in ("messages", "payload_bytes", "attempts")
        }
    )
    assert counted.total(), "There is a history to count."
    assert +reported == counted, "Usage equals a count of the history."
