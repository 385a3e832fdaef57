"""`mcpdev`, `make dev` and the `client` fixture, on the example app and on a server with 1,000 tools."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from xml.etree import ElementTree

from tests.bench import workloads
from tests.bench.cold import MANY_TOOLS
from tests.bench.sampling import build_row
from tests.infra.emulator import LOOPBACK, OFFLINE

TURN_COUNT = 3
WARM_CALL_COUNT = 30
TEST_MODULE = """
import pytest


@pytest.mark.parametrize("index", range(4))
def test_call(client, index):
    assert {value!r} in client.call({tool!r}, {{{parameter!r}: {value!r}}}).text
"""


@dataclass(frozen=True)
class Project:
    """A project, and a call whose result repeats the argument's `value`."""

    directory: Path
    env: dict
    tool: str
    parameter: str
    value: str

    def time_command(self, program, *arguments, expected_text):
        start = time.perf_counter()
        result = subprocess.run(
            [f".venv/bin/{program}", *arguments],
            cwd=self.directory,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == 0 and expected_text in result.stdout, result.stdout
        return [(time.perf_counter() - start) * 1000]


def measure_rows(benchmark):
    projects = {
        "example": _create_project(benchmark.packager, None, {}, "open_ticket", "title", "Late"),
        "many_tools": _create_project(benchmark.packager, "ours", MANY_TOOLS, "get_order", "order_id", "A-1"),
    }
    for project in projects.values():  # Writes the bytecode.
        _time_call(project)
    for label, take_samples in (
        ("`mcpdev --help`", _time_help),
        ("`mcpdev list`", _time_list),
        ("`mcpdev call`", _time_call),
        ("`make dev`: from start to the first result", partial(_time_dev_server, call_count=0)),
        ("`make dev`: warm call", partial(_time_dev_server, call_count=WARM_CALL_COUNT)),
    ):
        yield build_row(label, "ms", benchmark.sample_turns(projects, take_samples, TURN_COUNT))
    times = benchmark.sample_turns(projects, _time_tests, turn_count=1)
    yield build_row("`client` fixture: a test with one call", "ms", times)


def _create_project(packager, server, extra_env, *call):
    directory = packager.create_project(server)
    env = os.environ | OFFLINE | extra_env
    env |= {
        "MCP_LOCAL_DIR": str(directory / "local"),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPATH": str(directory),
        "PYTHONPYCACHEPREFIX": str(packager.directory / "bytecode"),
    }
    return Project(directory, env, *call)


def _time_help(project):
    return project.time_command("mcpdev", "--help", expected_text="serve")


def _time_list(project):
    return project.time_command("mcpdev", "list", expected_text=project.tool)


def _time_call(project):
    argument = f"{project.parameter}={project.value}"
    return project.time_command("mcpdev", "call", project.tool, argument, expected_text=project.value)


def _time_tests(project):
    """Return the time of each test with its fixtures, except the first, which also imports the app."""
    (project.directory / "test_call.py").write_text(TEST_MODULE.format_map(vars(project)))
    arguments = ("-q", "-p", "app.devtools.testing", "-p", "no:cacheprovider", "--junitxml=report.xml")
    project.time_command("pytest", *arguments, "test_call.py", expected_text="4 passed")
    _, *test_cases = ElementTree.parse(project.directory / "report.xml").iter("testcase")
    return [float(test_case.get("time")) * 1000 for test_case in test_cases]


def _time_dev_server(project, call_count):
    """Return the times of `call_count` warm calls or, if it is 0, the time until the first result."""
    event = workloads.call_tool(project.tool, {project.parameter: project.value}, None).build_event()

    def time_call(connection, start):
        connection.request("POST", "/mcp", event["body"].encode(), event["headers"])
        body = connection.getresponse().read()
        milliseconds = (time.perf_counter() - start) * 1000
        assert project.value in json.loads(body)["result"]["content"][0]["text"], body
        return milliseconds

    start = time.perf_counter()
    with _run_dev_server(project) as port, closing(HTTPConnection(LOOPBACK, port, timeout=60)) as connection:
        first_time = time_call(connection, start)
        return [time_call(connection, time.perf_counter()) for _ in range(call_count)] or [first_time]


@contextmanager
def _run_dev_server(project):
    """Yield the port. The pipe's buffer is large enough for the log of `WARM_CALL_COUNT` calls."""
    with subprocess.Popen(
        ["make", "--silent", "dev", "PORT=0"],
        cwd=project.directory,
        env=project.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    ) as process:
        try:
            output = ""
            while not (match := re.search(r"Serving http://[^:]+:(\d+)", output)):
                line = process.stdout.readline()
                assert line, f"`make dev` exited:\n{output}"
                output += line
            yield int(match[1])
        finally:
            os.killpg(process.pid, signal.SIGTERM)
