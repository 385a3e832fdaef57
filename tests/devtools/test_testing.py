"""The `client` fixture's client, on a server of its own."""

import json

import pytest
from mcp import MCPError
from pydantic import ValidationError

from app.devtools.lambda_events import exchange
from app.devtools.testing import ACCEPT, CANCEL, DECLINE, McpClient, ToolFailed
from app.runtime import Principal
from tests.devtools.desk import build_handler

BUY_ANSWERS = {"order": {"count": 2}, "confirm": True}


@pytest.fixture
def desk():
    return McpClient(build_handler())


def test_raw_request_is_authenticated_as_before_the_client_was_used(desk):
    ping = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"})
    assert desk.tools()
    assert exchange(desk.handler, "POST", "/mcp", {}, ping).json()["result"] == {}


def test_call_reports_questions_and_rounds(desk):
    result = desk.call("buy", answers=BUY_ANSWERS)
    assert result.text.startswith('Bought {"count":2')
    assert [(question.key, question.message) for question in result.questions] == [
        ("order", "What would you like?"),
        ("confirm", "Pay 20?"),
    ]
    assert result.rounds == 3


@pytest.mark.parametrize("era", ["modern", "legacy"])
def test_client_calls_reads_and_lists_in_each_era(desk, era):
    client = desk.using(era=era)
    result = client.call("echo", {"text": "é", "region": "us"})
    assert (result.data["text"], result.data["region"], result.rounds) == ("é", "us", 1)
    assert client.read("desk://notes/tape").text == "A note on tape"
    assert client.prompt("greet", {"name": "Al"}).text == "Say hello to Al"
    assert "buy" in client.tools()
    assert [*client.prompts(), *client.resources(), *client.resource_templates()] == [
        "greet",
        "desk://logo",
        "desk://notes/{name}",
    ]


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ({"order": {"count": 2}}, r"No answer for the question 'confirm' \(Pay 20\?\)"),
        ({"order": {"count": 99}}, r"rejected the answer, and asks again: 'order' \(.*count"),
        ({"order": DECLINE, "confirm": True}, r"never asked \['confirm'\]"),
    ],
)
def test_mismatched_answers_fail_with_question_name(desk, answers, message):
    with pytest.raises(AssertionError, match=message.replace(".*", "(?s:.*)")):
        desk.call("buy", answers=answers)


@pytest.mark.parametrize(
    ("answer", "message"), [(2, "must name its fields"), ({"cuont": 2}, "no field 'cuont'")]
)
def test_answer_of_wrong_shape_raises_value_error(desk, answer, message):
    with pytest.raises(ValueError, match=message):
        desk.call("buy", answers={"order": answer})


def test_call_passes_decline_and_cancel(desk):
    assert desk.call("buy", answers={"order": DECLINE}).text == "Not ordered: decline"
    assert desk.call("buy", answers={"order": CANCEL}).text == "Not ordered: cancel"
    assert desk.call("buy", answers=BUY_ANSWERS | {"confirm": False}).text == "Not paid"


def test_answer_function_can_use_client_between_rounds(desk):
    def raise_price_and_confirm(question):
        desk.call("set_price", {"price": 50})
        return True

    result = desk.call("buy", answers=BUY_ANSWERS | {"confirm": raise_price_and_confirm})
    assert [question.message for question in result.questions[1:]] == ["Pay 20?", "Pay 100?"]


def test_url_sampling_and_roots_take_plain_answers(desk):
    result = desk.call("ask_each_kind", answers={"sign": ACCEPT, "colour": "teal", "roots": ["file:///work"]})
    assert all(part in result.text for part in ("accept", "teal", "file:///work"))
    assert result.questions[0].url == "https://example.com/sign"


def test_tool_error_raises_unless_disabled(desk):
    with pytest.raises(ToolFailed, match="Out of boxes"):
        desk.call("fail")
    assert desk.call("fail", raise_on_error=False).is_error


def test_resend_repeats_last_round_for_same_principal_only(desk):
    first = desk.call("buy", answers=BUY_ANSWERS)
    again = desk.resend()
    assert (again.text, again.rounds) == (first.text, 1)
    with pytest.raises(MCPError) as error:
        desk.using(principal="someone-else").resend()
    assert error.value.code == -32602


def test_principal_option_sets_subject_and_scopes(desk):
    assert desk.using(principal=Principal("ana", scopes=frozenset({"admin"}))).call("whoami").text == "ana"
    with pytest.raises(MCPError, match="admin"):
        desk.using(principal="ana").call("whoami")


def test_client_without_elicitation_gets_capability_error(desk):
    with pytest.raises(MCPError) as error:
        desk.using(can_answer=False).call("buy")
    assert error.value.code == -32021


def test_response_violating_schema_raises():
    real = build_handler()

    def without_cache_hints(event, context):
        reply = real(event, context)
        message = json.loads(reply["body"])
        del message["result"]["ttlMs"]
        return {**reply, "body": json.dumps(message)}

    without_cache_hints.app = real.app
    with pytest.raises(ValidationError, match="ttlMs"):
        McpClient(without_cache_hints).tools()


def test_handler_exception_propagates():
    def broken(event, context):
        raise OSError("outside the app")

    broken.app = build_handler().app
    with pytest.raises(OSError, match="outside the app"):
        McpClient(broken).tools()


@pytest.mark.parametrize("attempt", [1, 2])
def test_local_data_is_empty_in_each_test(client, attempt):
    marker = client.handler.settings.local_file("marker")
    assert not marker.exists()
    marker.touch()
