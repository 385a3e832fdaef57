"""Any function gives the same result as a task, however the queue and the client behave."""

import asyncio
import json
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from app.devtools.lambda_events import LambdaContext
from app.runtime import Dialog, MCPServer
from tests.hardening.invariants import add_invariant_checks
from tests.hardening.programs import (
    StraightThrough,
    generate_programs,
    get_message,
    get_response,
    run_program,
)
from tests.hardening.strategies import build_settings
from tests.support.task_backend import WITH_TASKS, SqliteBackend, TaskClient, build_sqs_event

mcp = MCPServer("programs as tasks")
effects = Counter()
# A third invalid answer to one question ends the task, by design.
behaviors = st.lists(
    st.sampled_from(["answer", "redeliver", "one", "invalid", "contradict"]), max_size=6
).filter(lambda names: names.count("invalid") < 3)


@mcp.tool(task="required")
async def interpret(program: str, ctx: Dialog) -> str:
    return f"Result {await run_program(json.loads(program), 0, ctx, effects)}"


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    with closing(SqliteBackend(mcp, tmp_path_factory.mktemp("tasks"))) as backend:
        client = TaskClient(add_invariant_checks(backend.create_handler()), capabilities=WITH_TASKS)
        yield client, backend.create_handler(), backend.receive_messages


@build_settings(40)
@given(program=generate_programs(relayable=False), behaviors=behaviors)
def test_program_as_task_matches_straight_through_run(backend, program, behaviors):
    client, worker, receive_messages = backend
    straight = StraightThrough()
    expected_effects = Counter()
    expected = asyncio.run(run_program(program, 0, straight, expected_effects))
    assume(straight.asked.total() < 40)
    effects.clear()
    task_id = client.start_task("interpret", {"program": json.dumps(program)})
    behaviors = iter(behaviors)
    delivered = []
    answered = Counter()
    used_keys = set()
    while (task := client.get_task(task_id))["status"] in ("working", "input_required"):
        behavior = next(behaviors, "answer")
        if task["status"] == "working":
            messages = receive_messages()
            assert messages, "A working task has a queued message"
            delivered += messages
            event = build_sqs_event(*(delivered if behavior == "redeliver" else messages))
            assert worker(event, LambdaContext(900)) == {"batchItemFailures": []}
            continue
        questions = {key: get_message(asked.get("params")) for key, asked in task["inputRequests"].items()}
        assert used_keys.isdisjoint(questions), "An answered key is never reused"
        if behavior in ("one", "invalid"):
            questions = dict([questions.popitem()])
        used_keys.update(questions)
        if behavior == "invalid":
            answers = {key: {"action": "maybe"} for key in questions}
        else:
            answers = {key: get_response(text) for key, text in questions.items()}
            answered.update(questions.values())
        assert client.update_task(task_id, **answers).result
        if behavior == "contradict":
            assert client.update_task(task_id, **{key: {"action": "cancel"} for key in used_keys}).result
    assert client.get_text(task_id) == f"Result {expected}"
    assert effects == expected_effects, "Each step runs once"
    assert answered == straight.asked, "Each question is answered once"
