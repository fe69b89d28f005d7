"""Seals a value into text that only a process with one of the same models can read, or could have written.

Response ids reach logs and browsers, so what one carries is encrypted and signed: a keyed BLAKE2 tag of the text is
both its signature and the nonce of a SHAKE-256 key stream.
"""

from __future__ import annotations

import json
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from hashlib import blake2b, shake_256
from hmac import compare_digest
from typing import Any

from jevharness.formats.streams import to_json
from jevharness.storage.installation import Installed

TAG_BYTES = 16


class Sealer:
    def __init__(self, installed: Installed) -> None:
        self._installed = installed

    def seal(self, value: Any) -> str | None:
        """None without a model, since then replicas share no secret."""
        key = next(self._installed.shared_keys(), None)
        if key is None:
            return None
        packed = zlib.compress(to_json(value), 1)
        tag = _tag(key, packed)
        return urlsafe_b64encode(tag + _masked(key, tag, packed)).decode().rstrip("=")

    def unseal(self, text: str) -> Any:
        """None if no model here has the key."""
        with suppress(ValueError, OSError):
            sealed = urlsafe_b64decode(text + "==")
            tag = sealed[:TAG_BYTES]
            for key in self._installed.shared_keys():
                packed = _masked(key, tag, sealed[TAG_BYTES:])
                if compare_digest(tag, _tag(key, packed)):
                    return json.loads(zlib.decompress(packed))
        return None


def _tag(key: bytes, data: bytes) -> bytes:
    return blake2b(data, key=key, digest_size=TAG_BYTES).digest()


def _masked(key: bytes, nonce: bytes, data: bytes) -> bytes:
    stream = shake_256(key + nonce).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))
