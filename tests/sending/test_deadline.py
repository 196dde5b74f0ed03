import asyncio

import pytest

from webhooks_admin.sending.deadline import Deadline


def test_a_deadline_ends_only_the_block_that_overruns_it():
    async def run():
        with Deadline(0):
            pass
        await asyncio.sleep(0.01)
        with pytest.raises(TimeoutError), Deadline(0.01):
            await asyncio.Event().wait()
        return asyncio.current_task().cancelling()

    assert asyncio.run(run()) == 0


@pytest.mark.parametrize("seconds", [0, 60])
def test_a_cancellation_from_outside_is_not_taken_for_a_timeout(seconds):
    async def run():
        with Deadline(seconds):
            asyncio.current_task().cancel()
            await asyncio.Event().wait()

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run())
