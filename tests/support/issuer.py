"""A loopback issuer that publishes metadata and keys, and signs any claims that a test provides."""

import json
import threading
import time
import uuid
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa


@cache
def get_rsa_key(bits=2048):
    return rsa.generate_private_key(65537, bits)


class Issuer:
    """`metadata`, `keys` and `redirects` may be changed while it runs. `fetched` lists the paths read."""

    def __init__(self, path="", discovery="{path}/.well-known/openid-configuration"):
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.fetched.append(self.path)
                documents = {
                    discovery.format(path=path): issuer.metadata,
                    f"{path}/jwks": {"keys": issuer.keys},
                }
                status = 200 if self.path in documents else 404
                if self.path in issuer.redirects:
                    status = 302
                self.send_response(503 if issuer.down else status)
                self.send_header("Location", issuer.redirects.get(self.path, ""))
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(documents.get(self.path, {})).encode())

            def log_message(self, *args):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{path}"
        self.metadata = {
            "issuer": self.url,
            "jwks_uri": f"{self.url}/jwks",
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
        }
        self.down = False
        self.fetched = []
        self.redirects = {}
        self.keys = []
        self.rotate(get_rsa_key(), "RS256")

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()

    def rotate(self, key=None, algorithm="ES256"):
        """Publish one more key, and sign with it from now on."""
        self.key = key or ec.generate_private_key(ec.SECP256R1())
        self.algorithm = algorithm
        self.key_id = uuid.uuid4().hex
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(self.key.public_key(), as_dict=True)
        self.keys.append({**public, "kid": self.key_id, "use": "sig"})

    def token(self, headers=None, **claims):
        """Return a signed JWT. A claim or header whose value is None is omitted."""
        claims = {"iss": self.url, "sub": "user-1", "exp": int(time.time()) + 600, **claims}
        headers = {"kid": self.key_id, **(headers or {})}
        return jwt.encode(
            _drop_none(claims), jwt.Key.load(self.key, self.algorithm), self.algorithm, _drop_none(headers)
        )


def _drop_none(fields):
    return {name: value for name, value in fields.items() if value is not None}
