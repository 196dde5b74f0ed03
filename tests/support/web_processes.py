"""Web processes as the database knows them, without a server."""

from unittest.mock import patch

from webhooks_admin.runtime.web_presence import WebPresence


def start_web_process(runtime, host="web.test"):
    """One with the settings of `runtime`. A second on the same host counts as its restart."""
    with patch("socket.gethostname", return_value=host):
        presence = WebPresence(runtime)
    presence.sign_on()
    return presence
