"""An iterator pulls only what its caller can handle before the leases end."""

import pytest

from webhooks_admin_client import PulledDelivery
from webhooks_admin_client.pulling.batch import Batch
from webhooks_admin_client.pulling.deliveries import Reported


class Caller:
    """Takes deliveries from a batch as an iterator does, on a clock that moves only while it handles one."""

    def __init__(self, lease=60):
        self.now, self.pulls, self.reports = 0.0, [], []
        self.batch = Batch(lease, lambda: self.now)

    def handle(self, count, seconds_each):
        while count:
            if results := self.batch.due_results():
                self.reports.append(len(results))
                self.batch.note_reported(Reported(recorded=len(results), stale=0))
            if delivery := self.batch.take():
                with delivery:
                    self.now += seconds_each
                count -= 1
            else:
                self.pulls.append(self.batch.limit)
                self.batch.fill([a_delivery() for _ in range(self.batch.limit)])


def a_delivery():
    return PulledDelivery(receipt="receipt", message_id="msg_1", event_type="a", headers={"x-key": "k"}, body='"ssn"')


@pytest.mark.parametrize(
    ("lease", "seconds_each", "limit"), [(60, 0, 100), (60, 0.125, 8), (60, 50, 1), (1, 0.125, 2), (600, 2, 1)]
)
def test_pulls_start_with_one_delivery_and_grow_to_a_second_of_work(lease, seconds_each, limit):
    caller = Caller(lease)
    caller.handle(300, seconds_each)
    assert (caller.pulls[0], max(caller.pulls), caller.pulls[-1]) == (1, limit, limit)
    assert caller.reports == caller.pulls[:-1]


def test_a_caller_that_slows_down_reports_as_it_goes_and_gets_nothing_whose_lease_has_ended(caplog):
    caller = Caller()
    caller.handle(127, 0)
    caller.handle(4, 25)
    assert (caller.pulls[-2:], caller.reports[-3:]) == ([100, 1], [1, 1, 1])
    assert "their leases had ended: 97." in caplog.text


def test_a_status_that_would_spoil_a_whole_report_is_refused_at_once():
    for status in (199, 600, "200", None, True):
        with pytest.raises(ValueError, match="from 200 to 599"):
            a_delivery().set_result(status)


def test_an_exception_overrides_a_success_but_not_a_failure_that_was_set():
    def result_after_setting(status):
        delivery = a_delivery()
        with pytest.raises(KeyError), delivery:  # noqa: PT012
            delivery.set_result(status)
            raise KeyError
        return delivery.status_code

    assert [result_after_setting(status) for status in (204, 410)] == [500, 410]


def test_printing_a_delivery_shows_neither_its_receipt_nor_its_content():
    assert repr(a_delivery()) == "PulledDelivery(message_id='msg_1', event_type='a', status_code=None, excerpt=None)"
