"""How a long-running process asks the system to schedule its threads."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.installation import Installation
from tests.support.waiting import wait_for
from webhooks_admin.process import wake_without_preempting

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has these scheduling policies.")


def policies(process):
    return {os.sched_getscheduler(thread.id) for member in process.family() for thread in member.threads()}


def test_the_busy_threads_of_the_web_process_and_the_worker_wake_without_preempting(tmp_path):
    with Installation(tmp_path) as installation:
        for process in installation.start().processes:
            wait_for(lambda process=process: os.SCHED_BATCH in policies(process), "a thread with the batch policy")


def test_a_policy_that_the_operator_chose_is_kept():
    def policy_afterwards():
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
        wake_without_preempting()
        return os.sched_getscheduler(0)

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(policy_afterwards).result() == os.SCHED_IDLE
