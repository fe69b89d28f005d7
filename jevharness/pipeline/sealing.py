"""Seals a value into text that only a process with one of the same models can read, or could have written.

Response ids reach logs and browsers, so what one carries is encrypted and authenticated, with AES-GCM.
"""

from __future__ import annotations

import json
import secrets
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from jevharness.formats.streams import to_json
from jevharness.storage.installation import Installed

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

NONCE_BYTES = 12


class Sealer:
    def __init__(self, installed: Installed) -> None:
        self._installed = installed

    def seal(self, value: Any) -> str | None:
        """None without a model, since then replicas share no secret."""
        key = next(self._installed.shared_keys(), None)
        if key is None:
            return None
        nonce = secrets.token_bytes(NONCE_BYTES)
        sealed = _cipher(key).encrypt(nonce, zlib.compress(to_json(value), 1), None)
        return urlsafe_b64encode(nonce + sealed).decode().rstrip("=")

    def unseal(self, text: str) -> Any:
        """None if no model here has the key."""
        from cryptography.exceptions import InvalidTag

        with suppress(ValueError, OSError):
            sealed = urlsafe_b64decode(text + "==")
            for key in self._installed.shared_keys():
                with suppress(InvalidTag):
                    packed = _cipher(key).decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], None)
                    return json.loads(zlib.decompress(packed))
        return None


def _cipher(key: bytes) -> AESGCM:
    # Only Responses chains need it.
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(key)
