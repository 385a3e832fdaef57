"""Questions, answers and suspension. The tests of `ctx.step` are in test_steps.py."""

import asyncio
import uuid

import pytest

from app.runtime import Context, Dialog, InputRequired, MCPServer, ToolError
from tests.support.conversation import NO, YES, Conversation, Count, Name
from tests.support.jsonrpc import LEGACY, accept, create_client


def test_changed_question_is_asked_again():
    price = [10]

    async def pay(ctx: Dialog):
        return f"paid {price[0]}" if await ctx.confirm(f"Pay ${price[0]}?") else "no"

    flow = Conversation(pay)
    assert flow.send().questions["confirm"]["message"] == "Pay $10?"
    price[0] = 100
    assert flow.send(confirm=YES).questions["confirm"]["message"] == "Pay $100?"
    assert flow.send(confirm=YES).text == "paid 100"


def test_answers_after_changed_question_are_discarded():
    price = [10]

    async def order(ctx: Dialog):
        count = (await ctx.elicit(f"How many at ${price[0]}?", Count)).data.count
        total = count * 2
        return f"{total} {await ctx.confirm('Sure?', key='sure')} {await ctx.confirm('Ship?', key='ship')}"

    flow = Conversation(order)
    flow.send()
    flow.send(count=accept(count=1))
    flow.send(sure=YES)
    price[0] = 100
    assert list(flow.send(ship=YES).questions) == ["count"]
    assert list(flow.send(count=accept(count=5)).questions) == ["sure"]
    flow.send(sure=NO)
    assert flow.send(ship=YES).text == "10 False True"


def test_question_that_keeps_changing_ends_the_flow():
    async def unstable(ctx: Dialog):
        return await ctx.confirm(f"Order {uuid.uuid4()}?")

    flow = Conversation(unstable)
    flow.send()
    for _ in range(3):
        assert flow.send(confirm=YES).questions
    assert "'confirm' keeps changing" in flow.send(confirm=YES).tool_error


def test_changed_subject_is_asked_again(run_tool):
    files = ["a", "b"]
    shown = []

    async def delete(ctx: Dialog):
        selected = list(files)
        return str(selected) if await ctx.confirm("Delete 2 files?", subject=selected) else "kept"

    def respond(message):
        shown.append(list(files))
        files[1] = "c"
        return YES

    assert run_tool(delete, respond=respond).value == "['a', 'c']"
    assert shown == [["a", "b"], ["a", "c"]]


def test_changed_subject_is_explained():
    files = ["a"]

    async def delete(ctx: Dialog):
        return await ctx.elicit_url("Review", "https://example.com/", subject=files)

    flow = Conversation(delete)
    flow.send()
    files.append("b")
    assert "refers to has changed" in flow.send(url={"action": "accept"}).questions["url"]["message"]


def test_opaque_subject_is_rejected():
    async def delete(ctx: Dialog):
        return await ctx.confirm("Delete?", subject=[object()])

    assert "Question 'confirm' cannot compare its subject" in Conversation(delete).send().tool_error


def test_answer_after_changed_question_in_a_branch_is_discarded():
    price = [10]

    async def order(ctx: Dialog):
        async def buy():
            return await ctx.confirm(f"Pay {price[0]}?") and await ctx.confirm("Sure?", key="sure")

        return await asyncio.gather(buy()) and await ctx.confirm("Ship?", key="ship")

    flow = Conversation(order)
    flow.send()
    flow.send(confirm=YES)
    flow.send(sure=YES)
    price[0] = 100
    assert list(flow.send(ship=YES).questions) == ["confirm"]
    assert list(flow.send(confirm=YES).questions) == ["sure"]


@pytest.mark.parametrize("content", [{}, None])
def test_third_invalid_answer_ends_the_flow(run_tool, content):
    result = run_tool(name_then_confirm, respond=lambda message: {"action": "accept", "content": content})
    assert result.error.startswith("Question 'name' got 3 invalid answers")
    assert len(result.messages) == 3


def test_repeated_question_gets_a_key_per_occurrence():
    async def thrice(ctx: Dialog):
        return str([await ctx.confirm("Again?") for _ in range(3)])

    flow = Conversation(thrice)
    assert list(flow.send().questions) == ["confirm"]
    assert list(flow.send(confirm=YES).questions) == ["confirm_2"]
    assert list(flow.send(confirm_2=NO).questions) == ["confirm_3"]
    assert flow.send(confirm_3=YES).text == "[True, False, True]"


async def name_then_confirm(ctx: Dialog):
    name_answer = await ctx.elicit("Who?", Name)
    return (
        f"{name_answer.data.name} {await ctx.confirm('Sure?')}"
        if name_answer.action == "accept"
        else name_answer.action
    )


def test_answer_to_non_pending_question_is_ignored():
    flow = Conversation(name_then_confirm)
    assert list(flow.send(name=accept(name="Early"), confirm=YES).questions) == ["name"]
    assert list(flow.send(name=accept(name="Ada"), confirm=YES, other=YES).questions) == ["confirm"]
    assert flow.send(name=accept(name="Eve"), confirm=NO).text == "Ada False"


@pytest.mark.parametrize("action", ["decline", "cancel"])
def test_decline_or_cancel_is_returned_as_the_action(action):
    flow = Conversation(name_then_confirm)
    flow.send()
    assert flow.send(name={"action": action}).text == action


@pytest.mark.parametrize(
    ("invalid_response", "expected_notice"),
    [
        (None, "No answer was received"),
        (7, "No answer was received"),
        (accept(name="x"), "name: String should have at least 2 characters"),
        ({"action": "accept"}, "name: Field required"),
        ({"action": "accept", "content": ["Ada"]}, "content: must be an object"),
        ({"action": "ok"}, "action: must be accept"),
    ],
)
def test_invalid_answer_is_asked_again_and_valid_ones_are_kept(invalid_response, expected_notice):
    async def both(ctx: Dialog):
        name_answer, count = await asyncio.gather(ctx.elicit("Who?", Name), ctx.elicit("How many?", Count))
        return f"{name_answer.data.name} {count.data.count}"

    flow = Conversation(both)
    assert list(flow.send().questions) == ["name", "count"]
    again = flow.send(name=invalid_response, count=accept(count=3)).questions
    assert list(again) == ["name"]
    assert expected_notice in again["name"]["message"]
    assert flow.send(name=accept(name="Ada")).text == "Ada 3"


async def catch_exception(ctx):
    try:
        await ctx.confirm("Sure?")
    except Exception:
        return


async def catch_everything(ctx):
    try:
        await ctx.confirm("Sure?")
    except:  # noqa: E722
        return


async def retry_forever(ctx):
    while True:
        try:
            return await ctx.confirm("Sure?")
        except GeneratorExit:  # raised when the abandoned coroutine is garbage-collected
            raise
        except BaseException:
            continue


async def convert_to_tool_error(ctx):
    try:
        await ctx.confirm("Sure?")
    except BaseException:
        raise ToolError("failed") from None


async def gather_exceptions(ctx):
    await asyncio.gather(ctx.confirm("Sure?"), return_exceptions=True)


async def run_in_task_group(ctx):
    async with asyncio.TaskGroup() as group:
        group.create_task(ctx.confirm("Sure?"))


@pytest.mark.parametrize(
    "catch_suspension",
    [
        catch_exception,
        catch_everything,
        retry_forever,
        convert_to_tool_error,
        gather_exceptions,
        run_in_task_group,
    ],
)
def test_caught_suspension_still_ends_the_round(catch_suspension):
    effects = []

    async def tool(ctx: Dialog):
        await catch_suspension(ctx)
        await ctx.step("effect", effects.append, "done")
        return "finished"

    flow = Conversation(tool)
    assert list(flow.send().questions) == ["confirm"]
    assert effects == []
    assert flow.send(confirm=YES).text == "finished"
    assert effects == ["done"]


def test_oversized_token_error_names_largest_part():
    async def big_step(ctx: Dialog):
        await ctx.step("small", str, 1)
        await ctx.step("catalogue", lambda: "x" * 200_000)
        await ctx.confirm("Sure?")

    assert "token size limit" in (error := Conversation(big_step).send().tool_error)
    assert "step 'catalogue'" in error
    flow = Conversation(name_then_confirm)
    flow.send()
    assert "the answer to 'name'" in flow.send(name=accept(name="x" * 200_000)).tool_error


def test_flow_ends_at_round_limit():
    async def endless(ctx: Dialog):
        while await ctx.confirm("More?"):
            pass

    flow = Conversation(endless)
    round_count = 1
    reply = flow.send()
    while not reply.result.get("isError"):
        reply = flow.send(**dict.fromkeys(reply.questions, YES))
        round_count += 1
    assert round_count == 100
    assert "limit of 100 rounds" in reply.tool_error


async def ask_url_sample_and_roots(ctx: Dialog):
    page, sampled, roots = await asyncio.gather(
        ctx.elicit_url("Sign in", "https://example.com/login"),
        ctx.sample("Say hi", max_tokens=5, system_prompt="Be brief"),
        ctx.list_roots(),
    )
    return f"{page.action} {sampled.text} {roots[0].uri}"


def test_url_sampling_and_roots_share_one_round():
    flow = Conversation(ask_url_sample_and_roots)
    questions = flow.send().questions
    assert questions["url"] == {"mode": "url", "message": "Sign in", "url": "https://example.com/login"}
    assert questions["sample"]["systemPrompt"] == "Be brief"
    sampled = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "hi"}}
    assert list(flow.send(url={"action": "accept"}, sample=sampled, roots={"roots": 1}).questions) == [
        "roots"
    ]
    assert flow.send(roots={"roots": [{"uri": "file:///a"}]}).text == "accept hi file:///a"


@pytest.mark.parametrize(
    ("fn", "declared", "missing"),
    [
        (name_then_confirm, {}, {"elicitation": {"form": {}}}),
        (name_then_confirm, {"elicitation": {"url": {}}}, {"elicitation": {"form": {}}}),
        (
            ask_url_sample_and_roots,
            {"elicitation": {}, "roots": {}},
            {"elicitation": {"url": {}}, "sampling": {}},
        ),
    ],
)
def test_missing_capability_is_named(fn, declared, missing):
    reply = Conversation(fn, capabilities=declared).send()
    assert (reply.status, reply.error["code"]) == (400, -32021)
    assert reply.error["data"] == {"requiredCapabilities": missing}


def test_empty_elicitation_capability_allows_forms():
    assert Conversation(name_then_confirm, capabilities={"elicitation": {}}).send().questions


@pytest.mark.parametrize("version", LEGACY)
def test_legacy_client_error_names_version_and_argument(version):
    async def greet(ctx: Dialog, name: str | None = None):
        return name or (await ctx.elicit("Who?", Name)).data.name

    error = Conversation(greet, version=version).send().tool_error
    assert "2026-07-28" in error
    assert "call it again with `name`" in error


def test_checkpoint_continues_in_a_new_invocation_and_always_advances():
    done = []

    async def long(ctx: Dialog):
        for item in range(3):
            await ctx.step("item", done.append, item)
            await ctx.checkpoint()
        return "finished"

    flow = Conversation(long, timeout_seconds=2)
    for expected in ([0], [0, 1], [0, 1, 2]):
        assert flow.send().questions == {}
        assert done == expected
    assert flow.send().text == "finished"
    assert Conversation(long).send().text == "finished"
    assert Conversation(long, timeout_seconds=2, version="2025-11-25").send().text == "finished"


@pytest.mark.parametrize("state", [{"cart": [1, 2]}, "text", 0, False, []])
def test_input_required_seals_any_json(state):
    request = {"method": "roots/list"}

    def low_level(ctx: Context):
        if "where" not in ctx.input_responses:
            raise InputRequired(input_requests={"where": request}, request_state=state)
        return repr((ctx.request_state, ctx.input_responses))

    flow = Conversation(low_level)
    assert flow.send().result["inputRequests"] == {"where": request}
    assert flow.send(where={"roots": []}, unasked=YES).text == repr((state, {"where": {"roots": []}}))


@pytest.mark.parametrize("method", [name for name in vars(Dialog) if not name.startswith("_")])
def test_dialog_member_on_plain_context_is_rejected(method):
    async def session_style(ctx: Context):
        await getattr(ctx, method)()

    assert f"ctx.{method} needs `ctx: Dialog`" in Conversation(session_style).send().tool_error


@pytest.mark.parametrize(
    ("method", "params", "answer"),
    [
        ("prompts/get", {"name": "brief"}, lambda result: result["messages"][0]["content"]["text"]),
        ("resources/read", {"uri": "x://brief"}, lambda result: result["contents"][0]["text"]),
    ],
)
def test_prompts_and_resources_can_ask(method, params, answer):
    mcp = MCPServer("test")

    @mcp.prompt
    @mcp.resource("x://brief")
    async def brief(ctx: Dialog):
        return (await ctx.elicit("Who?", Name)).data.name

    first = create_client(mcp).request(method, params)
    assert "ttlMs" not in first.result
    retry = params | {"requestState": first.token, "inputResponses": {"name": accept(name="Ada")}}
    assert answer(create_client(mcp).request(method, retry).result) == "Ada"


def test_url_question_with_relative_url_is_rejected():
    async def log_in(ctx: Dialog):
        await ctx.elicit_url("Log in", "/login")

    assert "needs an absolute URL" in Conversation(log_in).send().tool_error
