"""What a cold start imports and builds. Each test runs in a new interpreter."""

import os
import subprocess
import sys

import pytest

from tests.support.issuer import Issuer

PLAIN_CALL = """
import sys
from app.devtools.lambda_events import exchange
from app.runtime import MCPServer
from app.runtime.aws import create_handler

mcp = MCPServer("test", legacy_bridge={legacy_bridge})
mcp.tool("plain")(lambda: "ran")
handler = create_handler(mcp)
body = '{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {{"name": "plain"}}}}'
assert b"ran" in exchange(handler, "POST", "/mcp", {{}}, body).body
print(*sys.modules, file=sys.stderr)
"""
FIRST_OIDC_REQUEST = """
import os
import sys
from app.devtools.lambda_events import exchange
from app.runtime import MCPServer
from app.runtime.aws import create_handler

handler = create_handler(MCPServer("test"))
assert "jwt" not in sys.modules
headers = {"Authorization": f"Bearer {os.environ['ACCESS_TOKEN']}"}
response = exchange(handler, "POST", "/mcp", headers, '{"jsonrpc": "2.0", "id": 1, "method": "ping"}')
print(f"status={response.status}", f"retired={handler.is_retired}", file=sys.stderr)
"""
BUILT_OPENAPI_MODELS = """
import sys
import {module}
from fastapi.openapi import models
from pydantic import BaseModel

for name, value in vars(models).items():
    if isinstance(value, type) and issubclass(value, BaseModel) and value.__pydantic_complete__:
        print(name, file=sys.stderr)
"""
INVALID_MODEL = """
import sys
import threading
import app.runtime.web
from pydantic import BaseModel

try:
    class Invalid(BaseModel):
        thread: threading.Thread
except Exception as error:
    print(type(error).__name__, file=sys.stderr)
"""


def run_script(source, **variables):
    """Return the words that `source` writes to standard error."""
    env = os.environ | {"MCP_LOCAL": "true"} | variables
    process = subprocess.run([sys.executable, "-c", source], env=env, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return set(process.stderr.split())


def test_plain_call_imports_no_slow_library_or_extension():
    modules = run_script(PLAIN_CALL.format(legacy_bridge=False))
    assert not modules & {
        "boto3",
        "botocore.session",
        "cryptography",
        "jwt",
        "jsonschema",
        "mcp",
        "mcp_types",
    }
    assert not [name for name in modules if name.startswith("app.runtime.extensions.")]


@pytest.mark.parametrize("legacy_bridge", [False, True])
def test_bridge_and_its_store_are_imported_only_when_enabled(legacy_bridge):
    bridge_modules = {"app.runtime.extensions.bridge", "app.runtime.aws.stores", "sqlite3"}
    modules = run_script(PLAIN_CALL.format(legacy_bridge=legacy_bridge))
    assert modules & bridge_modules == (bridge_modules if legacy_bridge else set())


@pytest.mark.parametrize(
    ("is_valid", "is_down", "expected_status"),
    [(True, False, 200), (True, True, 503), (False, False, 401), (False, True, 401)],
)
def test_first_oidc_request_fetches_keys_once_while_importing_jwt(is_valid, is_down, expected_status):
    resource_url = "https://mcp.example.com/mcp"
    with Issuer() as issuer:
        issuer.down = is_down
        words = run_script(
            FIRST_OIDC_REQUEST,
            MCP_OIDC_ISSUER=issuer.url,
            MCP_RESOURCE_URL=resource_url,
            ACCESS_TOKEN=issuer.token(aud=resource_url) if is_valid else "malformed",
        )
    assert {f"status={expected_status}", "retired=False"} <= words
    assert len(issuer.fetched) == 2


def test_runtime_import_defers_fastapi_openapi_models():
    """Fails if a release of FastAPI or pydantic defeats `import_fastapi_with_deferred_models`."""
    # FastAPI creates an instance of this one on import, as a default argument.
    assert run_script(BUILT_OPENAPI_MODELS.format(module="app.runtime.aws")) <= {"OAuthFlows"}


def test_plain_fastapi_import_builds_openapi_models():
    """Fails once FastAPI defers them itself. Then delete `import_fastapi_with_deferred_models`."""
    assert len(run_script(BUILT_OPENAPI_MODELS.format(module="fastapi"))) > 30


def test_invalid_model_defined_after_runtime_import_fails_at_definition():
    assert run_script(INVALID_MODEL) == {"PydanticSchemaGenerationError"}
