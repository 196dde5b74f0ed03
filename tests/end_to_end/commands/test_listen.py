import signal
from datetime import UTC, datetime

import httpx
from standardwebhooks import Webhook

from tests.support.processes import free_port

SECRET = "whsec_" + "A" * 32


def test_listen_answers_as_told_rejects_a_bad_signature_and_prints_only_text(install):
    port, now, body = free_port(), datetime.now(UTC), '{"a": "é"}\n\x1b]0;title\x07\u202e'
    listener = install().spawn("webhooks-admin", "listen", "--port", port, "--secret", SECRET, "--status", 503)
    listener.wait_for_log("Listening on")
    headers = {
        "webhook-id": "msg_1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(SECRET).sign("msg_1", now, body),
    }
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=60) as client:
        assert client.post("/", content=body).status_code == 503
        assert client.post("/", content=b"\xff").status_code == 401
        assert client.get("/").status_code == 405
    assert listener.stop(signal.SIGINT) == 0

    _, good, *shown, bad, undecodable = listener.log.splitlines()
    assert good.endswith("msg_1  -  signature verified, answered 503")
    assert shown == ['  {"a": "é"}', r"  \x1b]0;title\x07\u202e"]
    assert bad.endswith("REJECTED: no signature matches this secret, answered 401")
    assert undecodable == r"  \xff"
