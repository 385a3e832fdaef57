"""Mode `oidc`: an OAuth 2.1 resource server for JWT access tokens."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from app.runtime.settings import Settings
from app.runtime.web.auth import AuthenticationError, Authenticator
from app.runtime.web.issuer import Issuer
from app.runtime.wire.errors import ServiceUnavailableError
from app.runtime.wire.principal import Principal

# Public-key algorithms only: with HS256, any party that can verify a token can also sign one.
ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
CLOCK_SKEW_SECONDS = 5
RESOURCE_METADATA_PATH = "/.well-known/oauth-protected-resource"
SERVER_METADATA_PATHS = ("/.well-known/oauth-authorization-server", "/.well-known/openid-configuration")
# RFC 9068 and Cognito; Auth0, Keycloak and Entra ID v2; Okta; Entra ID v1.
_CLIENT_ID_CLAIMS = ("client_id", "azp", "cid", "appid")
_OPENID_SCOPES = frozenset({"openid", "profile", "email", "address", "phone", "offline_access"})


class OidcAuthenticator(Authenticator):
    """Verifies the issuer's access tokens, and publishes the metadata that clients need to obtain one."""

    def __init__(self, settings: Settings, tool_scopes: Sequence[str]) -> None:
        self._settings = settings
        self._issuer = Issuer(settings.oidc_issuer)
        self._supported_scopes = self._build_scope_names(sorted(tool_scopes))
        resource_url = settings.resource_url.rstrip("/")
        self._resource_audiences = {resource_url, f"{resource_url}/"}
        parts = urlsplit(resource_url)
        self._resource_path = parts.path
        # With a stage or base path (https://host/prod/mcp), only URLs under that path reach this app.
        if parts.path.endswith("/mcp"):
            self._base_url = resource_url.removesuffix("/mcp")
        else:
            self._base_url = f"{parts.scheme}://{parts.netloc}"
        endpoint_path = resource_url.removeprefix(self._base_url)
        self._metadata_url = self._base_url + RESOURCE_METADATA_PATH + endpoint_path

    def authenticate(self, bearer: str) -> Principal:
        claims = self._decode_token(bearer)
        client_id = next((claims[name] for name in _CLIENT_ID_CLAIMS if name in claims), None)
        self._verify_audience(claims, client_id)
        principal = Principal(claims["sub"], self._issuer.url, client_id, self._parse_scopes(claims), claims)
        principal.require(self._settings.oidc_scopes)
        return principal

    def _decode_token(self, bearer: str) -> dict[str, Any]:
        if not bearer:
            raise AuthenticationError("no bearer credential")
        if "jwt" not in sys.modules:
            self._issuer.load_keys_and_import_jwt()
        import jwt

        try:
            # Without the payload and the signature, which PyJWT would otherwise decode twice.
            header = jwt.get_unverified_header(bearer.partition(".")[0] + "..")
            if header.get("alg") not in ALGORITHMS:
                raise AuthenticationError("the token's algorithm is not allowed")
            key = self._issuer.find_key(header.get("kid"))
            if key is None:
                raise AuthenticationError("the issuer does not publish the token's key")
            claims = jwt.decode(
                bearer,
                key,
                ALGORITHMS,
                issuer=self._issuer.accepted_identifiers,
                leeway=CLOCK_SKEW_SECONDS,
                options={"require": ["exp", "sub"], "verify_aud": False, "enforce_minimum_key_length": True},
            )
        except jwt.PyJWTError as error:
            # Log only the class name, because the message can quote the token.
            raise AuthenticationError(f"bad token: {type(error).__name__}") from None
        if not claims["sub"]:
            raise AuthenticationError("the token has an empty subject")
        if not _is_bearer_access_token(header, claims):
            raise AuthenticationError("not a bearer access token")
        return claims

    def _verify_audience(self, claims: Mapping[str, Any], client_id: object) -> None:
        if "aud" not in claims:
            if client_id in self._settings.oidc_client_ids:
                return
            raise AuthenticationError(
                "the token has no audience, and its client is not in MCP_OIDC_CLIENT_IDS"
            )
        audiences = set(_parse_string_list(claims["aud"]))
        if audiences & self._resource_audiences:
            return
        if audiences.isdisjoint(self._settings.oidc_audiences):
            raise AuthenticationError("the token's audience is not MCP_RESOURCE_URL or in MCP_OIDC_AUDIENCES")
        # Entra ID uses an application's id as the audience of its ID tokens too, and they may lack `nonce`.
        if client_id is None and claims.keys().isdisjoint({"scope", "scp"}):
            raise AuthenticationError("not an access token: it has neither a client id nor scopes")

    def _parse_scopes(self, claims: Mapping[str, Any]) -> frozenset[str]:
        """Return the granted scopes, without `oidc_scope_prefix`."""
        prefix = self._settings.oidc_scope_prefix
        granted_scopes = set(" ".join(_parse_string_list(claims.get("scope", claims.get("scp")))).split())
        scopes = {scope.removeprefix(prefix) for scope in granted_scopes if scope.startswith(prefix)}
        # Entra ID is asked for `<prefix>read` and grants `read`. Only the audience ties that short name to
        # this server, and OpenID Connect's scopes never belong to it.
        if "aud" in claims:
            scopes |= {scope for scope in granted_scopes if not scope.startswith(prefix)} - _OPENID_SCOPES
        return frozenset(scopes)

    def challenge(self, error: str | None = None, scopes: Sequence[str] = ()) -> str:
        fields = {
            "error": error,
            "scope": " ".join(self._build_scope_names(scopes)),
            "resource_metadata": self._metadata_url,
        }
        return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)

    def public_documents(self) -> Mapping[str, Callable[[], Mapping[str, Any]]]:
        paths = [RESOURCE_METADATA_PATH + suffix for suffix in ("", "/mcp", self._resource_path)]
        documents = dict.fromkeys(paths, self._build_resource_metadata)
        if self._settings.oidc_assume_pkce:
            # Under a base path, the OpenID Connect location is the only one that clients can reach.
            documents |= dict.fromkeys(SERVER_METADATA_PATHS, self._build_server_metadata)
        return documents

    def _build_resource_metadata(self) -> dict[str, Any]:
        return {
            "resource": self._settings.resource_url,
            "authorization_servers": [self._get_advertised_issuer()],
            # Every scope, because a client cannot step up if a gateway renames `WWW-Authenticate`.
            "scopes_supported": self._supported_scopes,
            "bearer_methods_supported": ["header"],
        }

    def _get_advertised_issuer(self) -> str:
        if self._settings.oidc_advertised_issuer:
            return self._settings.oidc_advertised_issuer
        if self._should_proxy_metadata():
            return self._base_url
        try:
            # Clients require an exact match, trailing slash included (RFC 8414, section 3.3).
            return str(self._issuer.metadata.get()["issuer"])
        except ServiceUnavailableError:
            return self._settings.oidc_issuer

    def _should_proxy_metadata(self) -> bool:
        """Clients must reject an issuer that does not advertise PKCE, as Cognito has failed to do."""
        if not self._settings.oidc_assume_pkce:
            return False
        metadata = self._issuer.metadata.get()
        if metadata.get("code_challenge_methods_supported"):
            return False
        # An `iss` parameter in the authorization response would not match the proxied metadata's issuer.
        return not metadata.get("authorization_response_iss_parameter_supported")

    def _build_server_metadata(self) -> dict[str, Any]:
        """The endpoints remain the issuer's, so no code or credential passes through this server."""
        metadata = self._issuer.metadata.get()
        methods = metadata.get("token_endpoint_auth_methods_supported", ["client_secret_basic"])
        return {
            **metadata,
            "issuer": self._base_url,
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": list(dict.fromkeys([*methods, "none"])),
        }

    def _build_scope_names(self, scopes: Iterable[str]) -> list[str]:
        """Return `oidc_scopes` and `scopes` with the prefix, as clients must request them."""
        names = dict.fromkeys([*self._settings.oidc_scopes, *scopes])
        return [self._settings.oidc_scope_prefix + name for name in names]


def _parse_string_list(claim: object) -> list[str]:
    items = claim if isinstance(claim, list) else [claim]
    return [item for item in items if isinstance(item, str)]


def _is_bearer_access_token(header: Mapping[str, Any], claims: Mapping[str, Any]) -> bool:
    if "cnf" in claims:  # A sender-constrained token needs a proof of possession, which is not checked here.
        return False
    # Where RFC 9068, Cognito and Keycloak declare the token's type.
    type_fields = (header.get("typ"), claims.get("token_use"), claims.get("typ"))
    token_types = {str(value).lower().removeprefix("application/") for value in type_fields if value}
    token_types.discard("jwt")
    if token_types:
        return token_types <= {"at+jwt", "access", "bearer"}
    return claims.keys().isdisjoint({"nonce", "at_hash", "c_hash"})
