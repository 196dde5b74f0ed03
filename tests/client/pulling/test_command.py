"""`webhooks-forward` names what is wrong with its arguments, and never repeats the token."""

import pytest

from webhooks_admin_client.pulling.command import main

TOKEN = "whp_S3cr3t"
TO = ["--to", "http://127.0.0.1:8000"]


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ([], {}, "required: --to"),
        (["--to", "localhost:8000/hook"], {}, "must be a URL that starts with http://"),
        (["--to", "http://127.0.0.1:99999"], {}, "must be a URL"),
        (["--to", "http://127.0.0.1:port"], {}, "must be a URL"),
        (["--to", "http://a..invalid"], {}, "must be a URL"),
        ([*TO, "--token", TOKEN], {}, "the token belongs in $FORWARD_TOKEN"),
        ([*TO, "--timeout", TOKEN], {}, "the token belongs in $FORWARD_TOKEN"),
        ([*TO, "--concurrency", "0"], {}, "from 1 to 100"),
        ([*TO, "--timeout", "571"], {}, "from 1 to 570"),
        ([*TO, "--lease", "30"], {}, "--lease must be longer than --timeout (30 s)"),
        (TO, {"FORWARD_URL": " "}, "Set FORWARD_URL"),
        (TO, {"FORWARD_TOKEN": ""}, "Set FORWARD_TOKEN"),
        (TO, {"FORWARD_URL": TOKEN, "FORWARD_TOKEN": "http://127.0.0.1:6543"}, "FORWARD_URL must be a URL"),
        (TO, {"FORWARD_TOKEN": f"Bearer {TOKEN}"}, "contains a space"),
        (TO, {"FORWARD_TOKEN": f"{TOKEN}…"}, "Check FORWARD_TOKEN"),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(arguments, variables, message, receiver, monkeypatch, capsys):
    for name, value in {"FORWARD_URL": receiver.url(), "FORWARD_TOKEN": TOKEN, **variables}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SystemExit) as ended:
        main(arguments)
    printed = f"{ended.value.code} {capsys.readouterr()}"
    assert (message in printed, TOKEN in printed, receiver.requests) == (True, False, []), printed
