import threading
from queue import SimpleQueue

from tests.support.waiting import wait_for
from webhooks_admin.web.server.threads import Threads


def test_every_task_of_a_burst_begins_although_none_of_them_ends():
    threads = Threads()
    for _ in range(2):  # The second burst finds idle threads.
        everyone = threading.Barrier(201)
        for _ in range(200):
            threads.run(everyone.wait)
        assert everyone.wait(timeout=60) in range(201)


def test_a_thread_is_not_woken_until_the_one_before_it_is_running():
    threads, ran = Threads(), []
    inboxes = [SimpleQueue() for _ in range(3)]
    threads._idle.extend(reversed(inboxes))  # These stand for idle threads that have not got the GIL yet.
    for number in range(3):
        threads.run(lambda number=number: ran.append(number))
    assert [inbox.qsize() for inbox in inboxes] == [1, 0, 0]

    threading.Thread(target=threads._work, args=(inboxes[0],), daemon=True).start()
    wait_for(lambda: ran == [0], "the first task")
    assert [inbox.qsize() for inbox in inboxes] == [0, 1, 0]
