"""Any function gives the same result over rounds as it does run straight through."""

import asyncio
import json
import re
from collections import Counter

from hypothesis import assume, example, given
from hypothesis import strategies as st

from app.runtime import Dialog, MCPServer, replay_safe
from tests.hardening.invariants import add_invariant_checks
from tests.hardening.programs import (
    StraightThrough,
    generate_programs,
    get_message,
    get_response,
    run_program,
)
from tests.hardening.strategies import build_settings
from tests.support.jsonrpc import (
    ALL_CAPABILITIES,
    CURRENT,
    LEGACY,
    JsonRpcClient,
    accept,
    create_local_handler,
)

mcp = MCPServer("programs")
effects = Counter()
flow_keys = set()
replay_safe(flow_keys.add)


@mcp.tool(relay=True)
async def interpret(program: str, ctx: Dialog) -> str:
    flow_keys.add(ctx.idempotency_key)
    return f"Result {await run_program(json.loads(program), 0, ctx, effects)}"


instances = [add_invariant_checks(create_local_handler(mcp)) for _ in range(3)]
# A third invalid answer to one question ends the flow, by design.
behaviors = st.lists(
    st.sampled_from(["answer", "resend", "fork", "omit", "invalid", "unasked"]), max_size=6
).filter(lambda names: names.count("invalid") < 3)


class RoundRobinClient:
    """Sends each round to another instance, and answers natively or through the relay, as it was asked."""

    def __init__(self, program, version, capabilities):
        self._clients = [JsonRpcClient(instance, version, capabilities) for instance in instances]
        self._arguments = {"program": json.dumps(program)}

    def send(self, reply=None, answers=None):
        client = self._clients.pop(0)
        self._clients.append(client)
        if reply and "requestState" in reply.result:  # A client retries with the arguments that it last sent.
            return client.call("interpret", self._arguments, token=reply.token, answers=answers)
        if reply:
            self._arguments |= {"resume": re.search(r'"resume":"(.+?)"', reply.text)[1], "answers": answers}
        return client.call("interpret", self._arguments)


def get_questions(reply):
    """Return the questions' messages by key, or None if the flow has ended."""
    if "requestState" in reply.result:
        return {key: get_message(params) for key, params in reply.questions.items()}
    return (
        None if reply.text.startswith("Result") else dict(re.findall(r'Question "(.+?)": (.+)', reply.text))
    )


def assert_same_as_straight_through(program, behaviors, version, capabilities):
    straight = StraightThrough()
    expected_effects = Counter()
    expected = asyncio.run(run_program(program, 0, straight, expected_effects))
    assume(straight.asked.total() < 40)
    effects.clear()
    flow_keys.clear()
    client = RoundRobinClient(program, version, capabilities)
    answered = Counter()
    behaviors = iter(behaviors)
    reply = client.send()
    while (questions := get_questions(reply)) is not None:
        answers = {key: get_response(text) for key, text in questions.items()}
        behavior = next(behaviors, "answer")
        if behavior in ("resend", "fork"):  # The first reply is lost, and so its steps run again.
            before = effects.copy()
            client.send(
                reply, answers if behavior == "resend" else {key: {"action": "cancel"} for key in answers}
            )
            effects.clear()
            effects.update(before)
        elif behavior in ("omit", "invalid") and questions:
            key, _ = questions.popitem()
            answers[key] = (
                None if behavior == "omit" else {"action": "maybe", "number": "many", "confirm": "?"}
            )
            if "requestState" not in reply.result and key.startswith("url"):
                answers[key] = None  # Relayed, any object is a form's content, and so an acceptance.
        elif behavior == "unasked":
            answers = {
                key: accept(confirm=True, number=1) for key in ("confirm", "confirm_2", "number")
            } | answers
        answered.update(questions.values())
        reply = client.send(reply, {key: answer for key, answer in answers.items() if answer})
    assert reply.text == f"Result {expected}"
    assert effects == expected_effects, "Each step runs once"
    assert answered == straight.asked, "Each question is answered once"
    assert len(flow_keys) == 1


@build_settings(150)
@given(generate_programs(relayable=False), behaviors)
# A replayed step does not wait, so its branch ends the round before the other has read its answer.
@example(("gather", [("sequence", [("step", "a", 2), ("checkpoint",)]), ("task_group", [("same",)])]), [])
def test_program_over_rounds_matches_straight_run(program, behaviors):
    assert_same_as_straight_through(program, behaviors, CURRENT, ALL_CAPABILITIES)


@build_settings(75)
@given(generate_programs(relayable=True), behaviors, st.sampled_from([CURRENT, *LEGACY]))
def test_relayed_program_matches_straight_run(program, behaviors, version):
    assert_same_as_straight_through(program, behaviors, version, {})
