import ast
import re
from pathlib import Path

import pytest

import webhooks_admin

SOURCE = Path(webhooks_admin.__file__).parent
WRITES = re.compile(
    r"(\w+\.)?(insert|update|delete|upsert)\((.*, )?(models\.)?\w*Delivery(\.__table__)?\)"
    r"|(models\.)?(Queued|Finished)?Delivery\(.*"
    r"|(models\.)?\w*Delivery\.__table__\.(insert|update|delete)\(.*"
    r"|.*(INSERT INTO|UPDATE|DELETE FROM) (deliveries|queue).*"
    r"|(replace_queued|insert_rows|remove_queued)\(.*"
    r"|\w*delivery\.\w+ [-+]?= .*",
    re.DOTALL,
)


def writes_in(source):
    statements = (
        node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call | ast.Assign | ast.AugAssign)
    )
    return [text for text in map(ast.unparse, statements) if WRITES.fullmatch(text)]


@pytest.mark.parametrize(
    "line",
    [
        "tx.execute(update(QueuedDelivery).values(status='failed'))",
        "upsert(tx.dialect, FinishedDelivery)",
        "tx.session.add(Delivery(id='a'))",
        "replace_queued(tx, rows)",
        "delivery.status = 'failed'",
        "text('DELETE FROM deliveries')",
    ],
)
def test_each_way_of_writing_a_delivery_is_recognised(line):
    assert writes_in(line)


def test_only_the_queue_package_writes_deliveries():
    writers = {file.relative_to(SOURCE).as_posix() for file in SOURCE.rglob("*.py") if writes_in(file.read_text())}
    assert writers == {
        f"queue/{name}.py" for name in ("backlog_changes", "ordering", "rows", "transitions", "wakeups", "withholding")
    }
