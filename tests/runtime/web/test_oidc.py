import base64
import json
import random
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

from app.devtools.lambda_events import exchange
from app.runtime import Context, Dialog, MCPServer
from app.runtime.cache import MIN_INTERVAL_SECONDS, STALE_LIMIT_SECONDS
from app.runtime.web.issuer import MAX_AGE_SECONDS
from tests.support.issuer import Issuer, get_rsa_key
from tests.support.jsonrpc import accept, create_client

ORIGIN = "https://mcp.example.com"
RESOURCE = f"{ORIGIN}/mcp"
METADATA_PATH = "/.well-known/oauth-protected-resource"
METADATA_PARAMETER = f'resource_metadata="{ORIGIN}{METADATA_PATH}/mcp"'
mcp = MCPServer("oidc")


@mcp.tool
def whoami(ctx: Context) -> dict:
    principal = ctx.principal
    return {
        "sub": principal.subject,
        "client": principal.client_id,
        "scopes": sorted(principal.scopes),
        "claims": principal.claims,
    }


@mcp.tool(scopes=["orders:write"])
async def refund(ctx: Dialog) -> str:
    return str(await ctx.confirm("Refund?"))


@mcp.resource("desk://audit", scopes=["audit"])
def audit() -> str:
    return "Nothing to report"


@mcp.prompt(scopes=["audit", "orders:write"])
def review() -> str:
    return "Review the refunds"


@pytest.fixture
def issuer():
    with Issuer("/pool") as issuer:
        yield issuer


def create_oidc_client(issuer, **env):
    return create_client(mcp, **{"MCP_OIDC_ISSUER": issuer.url, "MCP_RESOURCE_URL": RESOURCE, **env})


def build_headers(issuer, **claims):
    return {"Authorization": f"Bearer {issuer.token(**{'aud': RESOURCE, **claims})}"}


def get_status(rpc_client, headers):
    return rpc_client.request("tools/list", headers=headers).status


def get_document(rpc_client, path):
    reply = exchange(rpc_client.handler, "GET", path, {"Host": "elsewhere.example"})
    return json.loads(reply.body) if reply.status == 200 else reply.status


def test_principal_has_subject_client_scopes_and_claims(issuer):
    headers = build_headers(issuer, client_id="cli", scope="b a", team="blue")
    principal = create_oidc_client(issuer).call("whoami", headers=headers).result["structuredContent"]
    assert principal.pop("claims")["team"] == "blue"
    assert principal == {"sub": "user-1", "client": "cli", "scopes": ["a", "b"]}


@pytest.mark.parametrize(
    "claims",
    [
        {"aud": ["other", RESOURCE]},
        {"aud": f"{RESOURCE}/"},
        {"token_use": "access"},
        {"typ": "Bearer", "nonce": "n"},
        {"headers": {"typ": "application/at+JWT"}},
        {"headers": {"kid": None}},
    ],
)
def test_valid_access_token_variants_are_accepted(issuer, claims):
    assert get_status(create_oidc_client(issuer), build_headers(issuer, **claims)) == 200


@pytest.mark.parametrize(
    "claims",
    [
        {"aud": "https://other.example.com/mcp"},
        {"aud": ORIGIN},
        {"aud": f"{RESOURCE}/more"},
        {"aud": [], "client_id": "listed"},
        {"aud": {RESOURCE: 1}},
        {"aud": "listed", "client_id": "listed"},
        {"aud": None},
        {"aud": None, "client_id": "unlisted"},
        {"aud": None, "client_id": ["listed"]},
        {"iss": None},
        {"exp": None},
        {"exp": 1},
        {"exp": "soon"},
        {"nbf": 2**33},
        {"sub": None},
        {"sub": ""},
        {"sub": 5},
        {"token_use": "id"},
        {"typ": "ID"},
        {"typ": "Refresh"},
        {"nonce": "n"},
        {"at_hash": "h"},
        {"headers": {"typ": "logout+jwt"}},
        {"cnf": {"jkt": "thumbprint"}},
        {"headers": {"kid": "unpublished"}},
    ],
    ids=str,
)
def test_invalid_token_returns_401(issuer, claims):
    reply = create_oidc_client(issuer, MCP_OIDC_CLIENT_IDS="listed").call(
        "whoami", headers=build_headers(issuer, **claims)
    )
    assert reply.status == 401
    assert reply.headers["www-authenticate"] == f'Bearer error="invalid_token", {METADATA_PARAMETER}'


def test_token_from_other_issuer_with_same_keys_returns_401(issuer):
    rpc_client = create_oidc_client(issuer)
    for other in (issuer.url.removesuffix("/pool"), f"{issuer.url}2"):
        assert get_status(rpc_client, build_headers(issuer, iss=other)) == 401


def test_token_within_clock_skew_is_accepted(issuer):
    issued_at = int(time.time()) + 3
    assert get_status(create_oidc_client(issuer), build_headers(issuer, iat=issued_at, nbf=issued_at)) == 200


@pytest.mark.parametrize("claim", ["client_id", "azp", "cid"])
def test_token_without_audience_is_accepted_for_listed_client(issuer, claim):
    rpc_client = create_oidc_client(issuer, MCP_OIDC_CLIENT_IDS="one, listed")
    assert get_status(rpc_client, build_headers(issuer, aud=None, **{claim: "listed"})) == 200


def test_token_not_signed_by_issuer_private_key_returns_401(issuer):
    rpc_client = create_oidc_client(issuer)
    shared_key = "s" * 32
    issuer.keys.append(
        {"kty": "oct", "kid": "shared", "k": base64.urlsafe_b64encode(shared_key.encode()).decode()}
    )
    claims = jwt.decode(issuer.token(aud=RESOURCE), options={"verify_signature": False})
    for key, algorithm, key_id in [
        (None, "none", issuer.key_id),
        (shared_key, "HS256", issuer.key_id),
        (shared_key, "HS256", "shared"),
        (get_rsa_key(), "RS256", "shared"),
        (ed25519.Ed25519PrivateKey.generate(), "EdDSA", issuer.key_id),
    ]:
        token = jwt.encode(claims, key and jwt.Key.load(key, algorithm), algorithm, {"kid": key_id})
        assert get_status(rpc_client, {"Authorization": f"Bearer {token}"}) == 401, algorithm


@pytest.mark.filterwarnings("ignore:The RSA key")
def test_short_get_rsa_key_returns_401(issuer):
    issuer.rotate(get_rsa_key(1024), "RS256")
    assert get_status(create_oidc_client(issuer), build_headers(issuer)) == 401


def test_malformed_token_returns_401_and_is_not_logged(issuer, capsys):
    rpc_client = create_oidc_client(issuer)
    valid_token = issuer.token(aud=RESOURCE)
    rng = random.Random(4)
    headers = [
        "[" * 5000,
        "[]",
        '{"alg":["RS256"]}',
        '{"alg":"RS256","kid":{}}',
        '{"alg":"RS256","crit":["zq"]}',
    ]
    malformed_tokens = [
        "opaque",
        "é.é.é",
        *(f"{jwt.utils.base64url_encode(text.encode()).decode()}.e30.AAAA" for text in headers),
        *(
            valid_token[:index] + valid_token[index + 1 :]
            for index in rng.sample(range(len(valid_token)), 60)
        ),
    ]
    assert {get_status(rpc_client, {"Authorization": f"Bearer {token}"}) for token in malformed_tokens} == {
        401
    }
    logged = capsys.readouterr().out
    assert not any(part in logged for part in (*valid_token.split("."), "zq"))


@pytest.mark.parametrize("path", [METADATA_PATH, f"{METADATA_PATH}/mcp"])
def test_resource_metadata_is_public_and_ignores_host_header(issuer, path):
    assert get_document(create_oidc_client(issuer, MCP_OIDC_SCOPES="read"), path) == {
        "resource": RESOURCE,
        "authorization_servers": [issuer.url],
        "scopes_supported": ["read", "audit", "orders:write"],
        "bearer_methods_supported": ["header"],
    }
    assert issuer.fetched == ["/pool/.well-known/openid-configuration"]


def test_first_challenge_requests_only_base_scopes(issuer):
    reply = create_oidc_client(issuer, MCP_OIDC_SCOPES="read").call("refund")
    assert (reply.status, reply.headers["www-authenticate"]) == (
        401,
        f'Bearer scope="read", {METADATA_PARAMETER}',
    )


@pytest.mark.parametrize(
    ("method", "params", "granted", "required"),
    [
        ("tools/list", {}, "audit", "read"),
        ("tools/call", {"name": "refund"}, "read", "read orders:write"),
        ("resources/read", {"uri": "desk://audit"}, "read", "read audit"),
        ("prompts/get", {"name": "review"}, "read audit", "read audit orders:write"),
    ],
)
def test_missing_scope_returns_403_with_all_required_scopes(issuer, method, params, granted, required):
    rpc_client = create_oidc_client(issuer, MCP_OIDC_SCOPES="read")
    reply = rpc_client.request(method, params, headers=build_headers(issuer, scope=granted))
    assert reply.status == 403
    assert (
        reply.headers["www-authenticate"]
        == f'Bearer error="insufficient_scope", scope="{required}", {METADATA_PARAMETER}'
    )
    assert rpc_client.request(method, params, headers=build_headers(issuer, scp=required.split())).result


def test_scope_prefix_excludes_scopes_of_other_resources(issuer):
    rpc_client = create_oidc_client(issuer, MCP_OIDC_SCOPE_PREFIX=f"{RESOURCE}/")
    reply = rpc_client.call("refund", headers=build_headers(issuer, scope="other/orders:write"))
    assert f'scope="{RESOURCE}/orders:write"' in reply.headers["www-authenticate"]
    assert rpc_client.call(
        "refund", headers=build_headers(issuer, scope=f"openid {RESOURCE}/orders:write")
    ).token
    assert get_document(rpc_client, METADATA_PATH)["scopes_supported"] == [
        f"{RESOURCE}/audit",
        f"{RESOURCE}/orders:write",
    ]


def test_flow_survives_token_refresh_and_rejects_other_principal(issuer):
    rpc_client = create_oidc_client(issuer)
    scope = "orders:write"
    token = rpc_client.call("refund", headers=build_headers(issuer, scope=scope, jti="1")).token
    final_round = {"token": token, "answers": {"confirm": accept(confirm=True)}}
    other = rpc_client.call("refund", headers=build_headers(issuer, scope=scope, sub="user-2"), **final_round)
    assert other.error["code"] == -32602
    other = rpc_client.call(
        "refund", headers=build_headers(issuer, scope=scope, client_id="another-app"), **final_round
    )
    assert other.error["code"] == -32602
    assert rpc_client.call("refund", headers=build_headers(issuer), **final_round).status == 403
    assert (
        rpc_client.call("refund", headers=build_headers(issuer, scope=scope, jti="2"), **final_round).text
        == "True"
    )


def test_keys_are_cached_and_follow_rotation(issuer, clock):
    rpc_client = create_oidc_client(issuer)
    old_headers = build_headers(issuer)
    assert {get_status(rpc_client, old_headers) for _ in range(5)} == {200}
    assert len(issuer.fetched) == 2
    clock.advance(MIN_INTERVAL_SECONDS)
    issuer.rotate()
    assert get_status(rpc_client, build_headers(issuer)) == 200
    del issuer.keys[0]
    clock.advance(MAX_AGE_SECONDS)
    assert (get_status(rpc_client, old_headers), get_status(rpc_client, build_headers(issuer))) == (401, 200)


@pytest.mark.parametrize(("down", "expected"), [(False, 401), (True, 503)])
def test_unknown_key_ids_do_not_trigger_fetch_per_request(issuer, clock, down, expected):
    rpc_client = create_oidc_client(issuer)
    issuer.down = down
    assert {get_status(rpc_client, build_headers(issuer, headers={"kid": str(n)})) for n in range(20)} == {
        expected
    }
    assert len(issuer.fetched) == 2


def test_issuer_outage_returns_503_after_stale_limit(issuer, clock):
    rpc_client = create_oidc_client(issuer)
    headers = build_headers(issuer)
    assert get_status(rpc_client, headers) == 200
    issuer.down = True
    assert get_status(create_oidc_client(issuer), headers) == 503
    clock.advance(MAX_AGE_SECONDS)
    assert get_status(rpc_client, headers) == 200
    clock.advance(STALE_LIMIT_SECONDS)
    assert (get_status(rpc_client, headers), get_status(rpc_client, {})) == (503, 401)
    issuer.down = False
    clock.advance(MIN_INTERVAL_SECONDS)
    assert get_status(rpc_client, headers) == 200


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"issuer": "https://other.example"}, "the metadata's issuer is"),
        ({"jwks_uri": "file:///keys.json"}, "https"),
    ],
)
def test_invalid_issuer_metadata_returns_503_and_logs_cause(issuer, change, cause, caplog):
    issuer.metadata.update(change)
    assert get_status(create_oidc_client(issuer), build_headers(issuer)) == 503
    assert cause in caplog.text


def test_issuer_redirect_is_not_followed(issuer):
    issuer.metadata["jwks_uri"] = f"{issuer.url}/moved"
    issuer.redirects["/pool/moved"] = f"{issuer.url}/jwks"
    assert get_status(create_oidc_client(issuer), build_headers(issuer)) == 503
    assert issuer.fetched[-1] == "/pool/moved"


def test_issuer_setting_accepts_trailing_slash(issuer):
    assert (
        get_status(create_oidc_client(issuer, MCP_OIDC_ISSUER=f"{issuer.url}/"), build_headers(issuer)) == 200
    )


def test_issuer_without_openid_metadata_is_discovered():
    with Issuer("/tenant", discovery="/.well-known/oauth-authorization-server{path}") as issuer:
        assert get_status(create_oidc_client(issuer), build_headers(issuer)) == 200


def test_server_metadata_is_proxied_only_with_assume_pkce(issuer):
    del issuer.metadata["code_challenge_methods_supported"]
    assert get_document(create_oidc_client(issuer), METADATA_PATH)["authorization_servers"] == [issuer.url]
    rpc_client = create_oidc_client(issuer, MCP_OIDC_ASSUME_PKCE="true")
    assert get_document(rpc_client, METADATA_PATH)["authorization_servers"] == [ORIGIN]
    proxied_metadata = get_document(rpc_client, "/.well-known/oauth-authorization-server")
    assert (proxied_metadata["issuer"], proxied_metadata["code_challenge_methods_supported"]) == (
        ORIGIN,
        ["S256"],
    )
    assert proxied_metadata["token_endpoint"] == issuer.metadata["token_endpoint"]
    assert (
        get_status(rpc_client, build_headers(issuer)),
        get_status(rpc_client, build_headers(issuer, iss=ORIGIN)),
    ) == (200, 401)
    issuer.down = True
    assert get_document(create_oidc_client(issuer, MCP_OIDC_ASSUME_PKCE="true"), METADATA_PATH) == 503


@pytest.mark.parametrize(
    "change",
    [{}, {"code_challenge_methods_supported": [], "authorization_response_iss_parameter_supported": True}],
)
def test_server_metadata_is_not_proxied_if_issuer_advertises_pkce_or_iss(issuer, change):
    issuer.metadata.update(change)
    rpc_client = create_oidc_client(issuer, MCP_OIDC_ASSUME_PKCE="true")
    assert get_document(rpc_client, METADATA_PATH)["authorization_servers"] == [issuer.url]
