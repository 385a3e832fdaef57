"""The requests that are timed, each with a check of its result."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from app.devtools.lambda_events import build_http_event, parse_http_response
from tests.bench.servers import data

CURRENT_VERSION = "2026-07-28"
ANSWER = {"action": "accept", "content": {"reason": "damaged"}}
REFUND_TEXT = "Refunded A-1: damaged"


@dataclass(frozen=True)
class Workload:
    """One request, with all its rounds and pages."""

    method: str
    params: dict
    #: Takes the last round's result and the implementation's name.
    is_expected: Callable[[dict, str], bool]
    version: str = CURRENT_VERSION
    round_count: int = 1
    headers: dict = field(default_factory=dict)
    capabilities: dict = field(default_factory=lambda: {"elicitation": {"form": {}}})
    batch_length: int = 0

    def run(self, process, repeat_count=1):
        """Return, for each repetition, the cost of each round."""
        results = [None] * repeat_count
        costs_by_round = []
        for round_number in range(1, self.round_count + 1):
            costs, results = zip(*self.run_round(process, round_number, results), strict=True)
            costs_by_round.append(costs)
        return list(zip(*costs_by_round, strict=True))

    def run_round(self, process, round_number=1, previous_results=(None,)):
        """Answer each of `previous_results`. Return the cost and the checked result of each request."""
        events = [self.build_event(result) for result in previous_results]
        outcomes = []
        for event, (cost, reply) in zip(events, process.invoke(events), strict=True):
            if process.name == "floor":
                assert parse_http_response(reply).json() == json.loads(event["body"]), reply
                outcomes.append((cost, None))
                continue
            for result in self._parse_results(process.name, reply):
                while cursor := result.pop("nextCursor", None):
                    page_cost, page = self._fetch_page(process, cursor)
                    cost += page_cost
                    result |= page | {"tools": result["tools"] + page["tools"]}
                self._check_result(process.name, round_number, result)
            outcomes.append((cost, result))
        return outcomes

    def build_event(self, previous_result=None):
        params = dict(self.params)
        headers = {
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
            "mcp-protocol-version": self.version,
        }
        if self.version == CURRENT_VERSION:
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": CURRENT_VERSION,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
            }
            headers["mcp-method"] = self.method
            if name := params.get("name") or params.get("uri") or params.get("taskId"):
                headers["mcp-name"] = name
        if previous_result:
            params["requestState"] = previous_result["requestState"]
            params["inputResponses"] = dict.fromkeys(previous_result["inputRequests"], ANSWER)
        message = {"jsonrpc": "2.0", "id": 1, "method": self.method, "params": params}
        body = [message | {"id": index} for index in range(self.batch_length)] or message
        return build_http_event("POST", "/mcp", headers | self.headers, json.dumps(body))

    def _fetch_page(self, process, cursor):
        event = replace(self, params={"cursor": cursor}).build_event()
        ((cost, reply),) = process.invoke([event])
        (page,) = self._parse_results(process.name, reply)
        return cost, page

    def _parse_results(self, name, reply):
        response = parse_http_response(reply)
        error_text = f"{name} failed {self.method}: {response.status} {response.body[:500]}"
        assert response.status == 200, error_text
        messages = response.json() if self.batch_length else [response.json()]
        assert [message["id"] for message in messages] == (list(range(self.batch_length)) or [1]), error_text
        assert all(message.get("result") for message in messages), error_text
        return [message["result"] for message in messages]

    def _check_result(self, name, round_number, result):
        is_last = round_number == self.round_count
        is_valid = self.is_expected(result, name) if is_last else result.get("inputRequests")
        assert is_valid, f"{name} returned an unexpected result for {self.method}: {str(result)[:500]}"


def call_tool(name, arguments, is_expected, **options):
    return Workload("tools/call", {"name": name, "arguments": arguments}, is_expected, **options)


def expect_text(text):
    return lambda result, _: not result.get("isError") and result["content"][0]["text"] == text


def expect_data(value, is_structured=True):
    """Expect `value` as text and as structured content. The SDK writes a text block for each list item."""
    structured_content = {"result": value} if isinstance(value, list) else value

    def is_expected(result, name):
        if result.get("isError"):
            return False
        if is_structured and name != "awslabs" and result["structuredContent"] != structured_content:
            return False
        blocks = [json.loads(block["text"]) for block in result["content"]]
        return blocks in ([value], value, [structured_content])

    return is_expected


def get_order(tool="get_order", is_structured=True, **options):
    is_expected = expect_data(data.build_order("A-1"), is_structured)
    return call_tool(tool, {"order_id": "A-1"}, is_expected, **options)


def list_orders(count, tool="list_orders"):
    return call_tool(tool, {"count": count}, expect_data(data.build_orders(count)))


def get_order_page(count):
    return call_tool("get_order_page", {"count": count}, expect_data({"orders": data.build_orders(count)}))


def count_items(order_count):
    arguments = {"orders": data.build_orders(order_count)}
    return call_tool("count_items", arguments, expect_text(str(3 * order_count)))


def annotate_order(note):
    return call_tool("annotate_1", {"order_id": "A-1", "note": note}, expect_text(note))


def refund_order(tool="refund", **options):
    return call_tool(tool, {"order_id": "A-1"}, expect_text(REFUND_TEXT), round_count=2, **options)


def list_tools(count, **options):
    def is_expected(result, name):
        schemas = {"inputSchema"} if name == "awslabs" else {"inputSchema", "outputSchema"}
        return len({tool["name"] for tool in result["tools"] if schemas <= tool.keys()}) == count

    return Workload("tools/list", {}, is_expected, **options)


def read_resource(uri, text):
    return Workload("resources/read", {"uri": uri}, lambda result, _: result["contents"][0]["text"] == text)


def get_prompt():
    return Workload(
        "prompts/get",
        {"name": "triage", "arguments": {"order_id": "A-1"}},
        lambda result, _: result["messages"][0]["content"]["text"] == "Triage A-1",
    )


def initialize_session(version):
    params = {"protocolVersion": version, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
    return Workload("initialize", params, lambda result, _: result["protocolVersion"] == version, version)
