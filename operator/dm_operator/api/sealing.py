"""Keeping a DMQuery's result to its asker, and proving that the asker may get a Secret."""

import base64
import hashlib
import json
import zlib
from collections.abc import Mapping
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from dm_operator.api.query import QuerySpec

_KEY_BYTES = 32
_NONCE = bytes(12)  # each key seals one message


class Asker:
    def __init__(self) -> None:
        self._key = X25519PrivateKey.generate()
        self.public_key = base64.b64encode(self._key.public_key().public_bytes_raw()).decode()

    def open(self, sealed: str) -> bytes:
        data = base64.b64decode(sealed)
        cipher = _cipher(self._key, data[:_KEY_BYTES])
        return zlib.decompress(cipher.decrypt(_NONCE, data[_KEY_BYTES:], None))


def seal(data: bytes, public_key: str) -> str:
    ours = X25519PrivateKey.generate()
    cipher = _cipher(ours, base64.b64decode(public_key))
    sealed = cipher.encrypt(_NONCE, zlib.compress(data), None)
    return base64.b64encode(ours.public_key().public_bytes_raw() + sealed).decode()


def _cipher(ours: X25519PrivateKey, theirs: bytes) -> ChaCha20Poly1305:
    shared = ours.exchange(X25519PublicKey.from_public_bytes(theirs))
    return ChaCha20Poly1305(hashlib.sha256(shared).digest())


def proof(secret: Mapping[str, Any], spec: QuerySpec) -> str:
    """It holds for this query alone. With the Secret's UID in it, no password can be guessed."""
    asked = hashlib.sha256(spec.request.encode()).hexdigest()
    parts = [
        secret["metadata"]["uid"],
        secret.get("data"),
        spec.kind,
        spec.task,
        asked,
        spec.public_key,
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
