from itertools import product

from webhooks_admin.recovery.verdict import Facts, Verdict, verdict
from webhooks_admin.values.statuses import RedeliveryStatus

OBSTACLES = ("taking_back", "skipped_pruned", "waiting", "missed_again", "taken_back", "cut_short", "left_out")


def test_a_job_is_a_success_only_once_something_has_arrived_and_nothing_is_amiss():
    for status, arrived, *amiss in product(RedeliveryStatus, (0, 1), *[(0, 1)] * len(OBSTACLES)):
        facts = Facts(status=status, queued=1, arrived=arrived, **dict(zip(OBSTACLES, amiss, strict=True)))
        assert (verdict(facts) is Verdict.ARRIVED) == (status == "finished" and arrived == 1 and not any(amiss))
