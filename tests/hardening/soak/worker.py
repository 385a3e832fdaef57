"""One instance. Like Lambda's runtime client, it polls for events and handles them on the main thread."""

import gc
import json
import os
import sys
import threading
import uuid
from contextlib import closing
from http.client import HTTPConnection

from pydantic_core import from_json

from app.devtools.lambda_events import LambdaContext
from app.runtime.aws import create_handler
from tests.hardening.soak.server import mcp

# A restart keeps the pid, but not this.
INTERPRETER_ID = uuid.uuid4().hex


def wait_for_local_tasks():
    for thread in threading.enumerate():
        if thread is not threading.current_thread() and not thread.name.endswith("watchdog"):
            thread.join(30)


def get_process_stats():
    wait_for_local_tasks()
    # pydantic-core caches the last 16,384 short strings. A full cache cannot be mistaken for a leak.
    from_json(json.dumps([f"filler {number}" for number in range(200_000)]))
    gc.collect()
    return {
        "blocks": sys.getallocatedblocks(),
        "files": len(os.listdir("/dev/fd")),
        "threads": threading.active_count(),
    }


def call_runtime_api(method, path, body=None):
    with closing(HTTPConnection(os.environ["AWS_LAMBDA_RUNTIME_API"])) as connection:
        connection.request(
            method, f"/2018-06-01/runtime/invocation/{path}", body, {"Interpreter-Id": INTERPRETER_ID}
        )
        return connection.getresponse().read()


def serve_invocations():
    """Fails once the pool has closed its socket, so no worker outlives the soak."""
    handler = create_handler(mcp)
    handler.warm()
    while True:
        invocation = json.loads(call_runtime_api("GET", "next"))
        # While a local task runs, a new thread may be that task's, so the restart would come later.
        if "leak_thread" in json.dumps(invocation["event"]):
            wait_for_local_tasks()
        context = LambdaContext(invocation["timeout_seconds"])
        reply = handler(invocation["event"], context) if invocation["event"] else get_process_stats()
        call_runtime_api("POST", f"{context.aws_request_id}/response", json.dumps(reply))


if __name__ == "__main__":
    serve_invocations()
