"""Carries a typed secret through a form that is rendered again, without showing it.

When a form comes back, with errors or a preview, a field has `PLACEHOLDER` instead of each match of its `secret_part`.
A hidden field holds the matches encrypted, and they are put back when the form is posted.
"""

import re
from base64 import urlsafe_b64encode
from collections.abc import Iterable
from typing import Any

import colander
import msgspec
from cryptography.fernet import Fernet, InvalidToken

from ....protocol.urls import MASK
from ...request import Request
from .drafts import Controls
from .form_ids import owner

PLACEHOLDER = "[kept as you typed it]"
ANYTHING_TYPED = re.compile(rf"\A(?!{re.escape(MASK)}\s*\Z).+", re.DOTALL)


def conceal(request: Request, node: colander.SchemaNode, cstruct: Any) -> tuple[Any, dict[str, str]]:
    """Return what the field may show, and the hidden fields that carry the rest, by name."""
    if not (node.secret_part and isinstance(cstruct, str) and (secrets := node.secret_part.findall(cstruct))):
        return cstruct, {}
    encrypted = _cipher(request, node).encrypt(msgspec.json.encode(secrets)).decode()
    return node.secret_part.sub(PLACEHOLDER, cstruct), {_hidden_name(node): encrypted}


def put_back(request: Request, schema: colander.Schema, controls: Iterable[tuple[str, str]]) -> Controls:
    """Return the posted fields with each placeholder replaced by its secret, or by nothing if that cannot be read."""
    controls = list(controls)
    posted = dict(controls)
    for node in schema:
        if node.secret_part and PLACEHOLDER in posted.get(node.name, ""):
            text, *following = posted[node.name].split(PLACEHOLDER)
            secrets = iter(_decrypted(request, node, posted.get(_hidden_name(node), "")))
            text += "".join(next(secrets, "") + part for part in following)
            controls.append((node.name, text))  # if a name occurs twice, the later value is used
    return controls


def _decrypted(request: Request, node: colander.SchemaNode, encrypted: str) -> list[str]:
    try:
        return msgspec.json.decode(_cipher(request, node).decrypt(encrypted.encode()), type=list[str])
    except InvalidToken:
        return []


def _hidden_name(node: colander.SchemaNode) -> str:
    return f"{node.name}_kept"


def _cipher(request: Request, node: colander.SchemaNode) -> Fernet:
    """Return a cipher whose key differs for each visitor, page and field, so that a secret fits nowhere else."""
    purpose = f"typed secret {request.in_portal} {request.path_in_area} {node.name} {owner(request)}"
    return Fernet(urlsafe_b64encode(bytes.fromhex(request.store.vault.derive(purpose))))
