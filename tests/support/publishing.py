"""Publishes one message inside a test's own transaction, or several so that they share a commit."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.waiting import wait_for
from webhooks_admin.endpoints import creating
from webhooks_admin.publishing.group_commit import GroupCommit
from webhooks_admin.publishing.publisher import NewMessage, add_messages, check_message


def publish_message(tx, message):
    return add_messages(tx, [check_message(tx.store, message)])[0]


def publish_during_a_commit(store, messages, before_the_commit=lambda: None):
    """Futures of `messages`, which all arrive, in order, while an earlier publish is still under way."""
    group_commit, go_on = GroupCommit(store), threading.Event()
    store.enqueue = lambda jobs: (store.jobs.extend(jobs), go_on.wait())
    with store.write() as tx:
        creating.create_endpoint(tx, "acme", url="http://127.0.0.1:1/")
    with ThreadPoolExecutor(len(messages) + 1) as pool:
        pool.submit(group_commit.publish, NewMessage("acme", "first", b"0"))
        wait_for(lambda: store.jobs, "the first commit")
        futures = []
        for message in messages:
            futures.append(pool.submit(group_commit.publish, message))
            wait_for(lambda: len(group_commit._queue) + sum(f.done() for f in futures) > len(futures), "its place")
        before_the_commit()
        go_on.set()
    return futures
