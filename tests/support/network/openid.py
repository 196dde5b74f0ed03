"""A real OpenID provider on loopback: oidc-provider-mock, in a thread."""

import threading
import warnings
from io import BytesIO
from operator import attrgetter

import httpx
import pytest
from joserfc.jwk import KeySet
from werkzeug.serving import make_server
from werkzeug.wrappers import Request

with warnings.catch_warnings(record=True):
    import oidc_provider_mock
    from authlib.integrations.flask_oauth2 import AuthorizationServer
    from authlib.integrations.flask_oauth2.requests import FlaskOAuth2Request
    from oidc_provider_mock._app import OpenIDCode, storage

# Its last release for Python 3.11 was written for the server side of an Authlib before 1.10. These lines give it the
# later names. The product uses the client side alone, which they do not touch.
for name in ("redirect_uri", "data"):
    setattr(FlaskOAuth2Request, name, property(attrgetter(f"payload.{name}")))
OpenIDCode.get_client_claims = lambda self, client: {"iss": self.get_jwt_config(None)["iss"]}
AuthorizationServer.resolve_jwks = lambda *_: KeySet.import_key_set({"keys": [storage.jwk.as_dict(is_private=True)]})

# The provider uses parts of Authlib that are on their way out.
tolerating_the_provider = pytest.mark.filterwarnings("ignore::authlib.deprecate.AuthlibDeprecationWarning")


class OpenIdProvider:
    """`instead` maps a path to a WSGI application that answers in the provider's place."""

    def __init__(self, tls=None):
        self.app, self.instead, self.token_requests = oidc_provider_mock.app(require_nonce=True), {}, []
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True, ssl_context=tls)
        self.issuer = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self._client = httpx.Client(base_url=self.issuer, trust_env=False, verify=False, timeout=60)
        self.settings = {"oidc_issuer": self.issuer, "oidc_client_id": "console", "oidc_client_secret": "hunter2"}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._client.close()
        self._server.shutdown()
        self._server.server_close()

    def add(self, subject, email=None, verified=True, **claims):
        address = {"email": email, "email_verified": verified} if email else {}
        self._client.put(f"/users/{subject}", json=address | claims).raise_for_status()

    def authorize(self, url, **form):
        """What a person does on the provider's page. Returns the address that it sends them back to."""
        return self._client.post(url, data=form).headers["Location"]

    def _answer(self, environ, start_response):
        if environ["PATH_INFO"] == "/oauth2/token":
            request = Request(environ)
            environ["wsgi.input"] = BytesIO(request.get_data())
            self.token_requests.append(request.form)
        return self.instead.get(environ["PATH_INFO"], self.app)(environ, start_response)
