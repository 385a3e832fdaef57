"""Authenticated encryption of small payloads under the server's key ring.

Envelope format 1, in unpadded Base64url:

    version (1 byte) | key id (4) | salt (24) | AES-256-GCM ciphertext | tag (16)

The first three fields are the header. Each AES key is `HMAC-SHA256(secret, header)` and encrypts one
payload, so the zero nonce is never reused.
"""

import base64
import hmac
import os
from functools import cache
from typing import TYPE_CHECKING

from app.runtime.rounds.keys import KEY_ID_BYTES, Key, KeyRing
from app.runtime.wire.errors import InvalidStateError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_VERSION = b"\x01"
_SALT_BYTES = 24
_HEADER_BYTES = len(_VERSION) + KEY_ID_BYTES + _SALT_BYTES
_NONCE = bytes(12)


class Cipher:
    """Encrypts bytes to URL-safe text and back. Either method may raise `ServiceUnavailableError`.

    `associated_data` is authenticated but not carried. Give each kind of payload its own, so that one
    kind cannot be presented as another.
    """

    def __init__(self, keys: KeyRing) -> None:
        self.keys = keys

    def encrypt(self, plaintext: bytes, associated_data: bytes) -> str:
        key = self.keys.get_sealing_key()
        header = _VERSION + key.id + os.urandom(_SALT_BYTES)
        ciphertext = _create_aes_gcm(key, header).encrypt(_NONCE, plaintext, associated_data)
        return _encode_base64(header + ciphertext)

    def decrypt(self, token: str, associated_data: bytes) -> bytes:
        """Raises `InvalidStateError` unless `encrypt` returned `token` for the same `associated_data`."""
        envelope = _decode_envelope(token)
        if not envelope.startswith(_VERSION):
            raise InvalidStateError("unknown format version")
        header = envelope[:_HEADER_BYTES]
        key = self.keys.find(header[len(_VERSION) : -_SALT_BYTES])
        if key is None:
            raise InvalidStateError("unknown key")
        try:
            return _create_aes_gcm(key, header).decrypt(_NONCE, envelope[_HEADER_BYTES:], associated_data)
        except _import_invalid_tag():
            raise InvalidStateError("changed, or made for another server, request or caller") from None


def _create_aes_gcm(key: Key, header: bytes) -> AESGCM:
    return _import_aes_gcm()(hmac.digest(key.secret, header, "sha256"))


@cache
def _import_aes_gcm() -> type[AESGCM]:
    """Imported on first use, so that a server that issues no token does not load `cryptography`."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM


def _import_invalid_tag() -> type[Exception]:
    """An `except` clause evaluates this only after a failure, so a valid token runs no import."""
    from cryptography.exceptions import InvalidTag

    return InvalidTag


def _encode_base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def _decode_envelope(token: str) -> bytes:
    if "+" in token or "/" in token:  # From Python 3.15, decoding these would log a warning.
        raise InvalidStateError("malformed")
    try:
        envelope = base64.urlsafe_b64decode(token + "==")
    except ValueError:
        raise InvalidStateError("malformed") from None
    # The decoder ignores invalid characters and unused bits, so require the canonical encoding.
    if _encode_base64(envelope) != token or len(envelope) < _HEADER_BYTES:
        raise InvalidStateError("malformed")
    return envelope
