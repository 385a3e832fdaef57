"""The built artifact under the emulator: nothing that one caller leaves behind reaches the next."""

import os
import shutil
import socketserver
import sysconfig
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import jwt
import pg8000.native
import pytest

from tests.infra.emulator import ARTIFACT, Emulator
from tests.support.jsonrpc import JsonRpcClient

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture
def start_instance(postgresql_port, tmp_path):
    with closing(pg8000.native.Connection("test", "127.0.0.1", "postgres", postgresql_port)) as database:
        database.run("DROP TABLE IF EXISTS accounts")
        database.run(
            "CREATE TABLE accounts AS SELECT unnest('{ann,bob,cy}'::text[]) AS owner, 100 AS balance"
        )
    shutil.copy(Path(__file__).with_name("bank_server.py"), tmp_path)
    # pg8000 comes from the development environment. The artifact's own packages come first.
    search_path = [ARTIFACT, tmp_path, sysconfig.get_path("purelib")]

    def start(**settings):
        env = {
            "PYTHONPATH": os.pathsep.join(map(str, search_path)),
            "TEST_DIRECTORY": str(tmp_path),
            "POSTGRESQL_PORT": str(postgresql_port),
            "MCP_STATE_KEYS": "k" * 32,
            "MCP_AUTH_MODE": "none",
            **settings,
        }
        emulator = Emulator(env, handler="bank_server.handler", timeout_seconds=10)
        return JsonRpcClient(stack.enter_context(emulator))

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize(
    "tool",
    [
        "transfer_plain",
        "transfer_async",
        "transfer_in_thread",
        "transfer_in_step",
        "transfer_and_swallow_interrupts",
        "block_in_c_extension",
        "hold_interpreter_lock",
    ],
)
def test_timeout_in_mid_query_leaves_next_callers_their_own_rows(start_instance, tool):
    client = start_instance()
    first_interpreter = client.call("get_interpreter_id").text
    assert "time limit" in client.call(tool, {"seconds": 60}).tool_error
    rows = [client.call("get_account", {"owner": owner}).text for owner in ("cy", "bob", "ann")]
    assert rows == ["cy 100", "bob 100", "ann 100"]
    assert client.call("get_interpreter_id").text != first_interpreter
    # The interrupted transaction holds no row lock.
    client.call("transfer_plain", {"seconds": 0})
    assert client.call("get_account", {"owner": "ann"}).text == "ann 90"


@pytest.mark.parametrize("kind", ["to_thread", "pool", "thread"])
def test_thread_left_running_is_ended_with_its_process(start_instance, tmp_path, kind):
    client = start_instance()
    first_interpreter = client.call("get_interpreter_id").text
    assert client.call("leave_work_running", {"kind": kind}).text == "started"
    assert client.call("get_interpreter_id").text != first_interpreter
    time.sleep(2)
    assert not (tmp_path / "late-write").exists()


def test_timeout_kills_child_processes_and_their_descendants(start_instance, tmp_path):
    client = start_instance()
    wait_then_write = "(touch started; until [ -e resume ]; do sleep 0.1; done; touch late-write) & wait"
    assert "time limit" in client.call("run_command", {"command": wait_then_write}).tool_error
    assert client.call("get_account", {"owner": "cy"}).text == "cy 100"
    (tmp_path / "resume").touch()
    time.sleep(1)
    assert (tmp_path / "started").exists()
    assert not (tmp_path / "late-write").exists()


def test_idle_and_lifespan_threads_keep_the_process(start_instance):
    client = start_instance()
    first_interpreter = client.call("get_interpreter_id").text
    assert client.call("leave_threads_idle").text == "done"
    assert client.call("get_interpreter_id").text == first_interpreter


def test_blocking_lifespan_times_out_and_next_process_enters_it(start_instance, tmp_path):
    (tmp_path / "block-lifespan").touch()
    client = start_instance()
    assert "time limit" in client.call("get_account", {"owner": "cy"}).tool_error
    assert client.call("get_account", {"owner": "cy"}).text == "cy 100"


class TricklingIssuer(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError):
            self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 40\r\n\r\n")
            for _ in range(40):
                self.request.sendall(b" ")
                time.sleep(0.5)


def test_trickling_issuer_gets_an_error_before_lambda_times_out(start_instance):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), TricklingIssuer) as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        client = start_instance(
            MCP_AUTH_MODE="oidc",
            MCP_OIDC_ISSUER=f"http://127.0.0.1:{issuer.server_address[1]}",
            MCP_RESOURCE_URL="https://bank.example/mcp",
        )
        header = jwt.utils.base64url_encode(b'{"alg":"RS256","kid":"1"}').decode()
        reply = client.request("tools/list", headers={"Authorization": f"Bearer {header}.e30.c2ln"})
        issuer.shutdown()
    assert reply.status == 504
    assert "time limit" in reply.error["message"]
    assert client.request("tools/list").status == 401
