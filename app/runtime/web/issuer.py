"""An authorization server's published metadata and signing keys."""

import json
import math
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, HTTPSHandler, Request, build_opener

from app.runtime.cache import TTLCache, get_ssl_context

if TYPE_CHECKING:
    from jwt import PyJWK

MAX_AGE_SECONDS = 300
TIMEOUT_SECONDS = 3


class Issuer:
    """Fetches and caches the metadata and the JSON Web Key Set of the issuer at `url`."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        # Some issuers' identifiers end in a slash, and operators configure them with or without it.
        self.accepted_identifiers = (self.url, f"{self.url}/")
        self.metadata = TTLCache(
            "its issuer's metadata", self._fetch_metadata, MAX_AGE_SECONDS, stale_limit=math.inf
        )
        self._keys = TTLCache("its issuer's keys", self._fetch_keys, MAX_AGE_SECONDS)

    def load_keys_and_import_jwt(self) -> None:
        """Do both at once, because on a cold start each takes tens of milliseconds."""
        with ThreadPoolExecutor() as executor:
            executor.submit(self._keys.get)  # The cache logs a failure, and `find_key` raises it.
            import_module("jwt")

    def find_key(self, key_id: str | None) -> PyJWK | None:
        """Return the signing key `key_id`. An unknown id reloads the keys, in case of a rotation."""
        return _select_key(self._keys.get(), key_id) or _select_key(self._keys.refresh(), key_id)

    def _fetch_metadata(self) -> dict[str, Any]:
        parts = urlsplit(self.url)
        try:
            metadata = _fetch_json(f"{self.url}/.well-known/openid-configuration")
        except OSError, HTTPException:  # A server without OpenID Connect has only RFC 8414's document.
            metadata = _fetch_json(
                f"{parts.scheme}://{parts.netloc}/.well-known/oauth-authorization-server{parts.path}"
            )
        if metadata["issuer"] not in self.accepted_identifiers:
            raise ValueError(
                f"MCP_OIDC_ISSUER is {self.url}, but the metadata's issuer is {metadata['issuer']!r}"
            )
        if urlsplit(metadata["jwks_uri"]).scheme not in ("https", parts.scheme):
            raise ValueError("jwks_uri is not an https URL")
        return metadata

    def _fetch_keys(self) -> list[PyJWK]:
        document = _fetch_json(self.metadata.get()["jwks_uri"])
        from jwt import PyJWKSet  # After the requests, which must not wait for this import.

        return [key for key in PyJWKSet.from_dict(document) if key.public_key_use in ("sig", None)]


class _NoRedirectHandler(HTTPRedirectHandler):
    def redirect_request(self, *args: Any, **kwargs: Any) -> None:
        return None


def _select_key(keys: list[PyJWK], key_id: str | None) -> PyJWK | None:
    if key_id is None and len(keys) == 1:
        return keys[0]
    return next((key for key in keys if key.key_id == key_id), None)


def _fetch_json(url: str) -> dict[str, Any]:
    """GET a JSON object, without following redirects."""
    # Some issuers' firewalls block urllib's default User-Agent.
    headers = {"Accept": "application/json", "User-Agent": "mcp-server"}
    opener = build_opener(_NoRedirectHandler, HTTPSHandler(context=get_ssl_context(None)))
    with opener.open(Request(url, headers=headers), timeout=TIMEOUT_SECONDS) as response:
        return dict(json.load(response))
