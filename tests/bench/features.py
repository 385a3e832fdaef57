"""Authentication and the features that need a store, on a warm process. The stores are local mode's."""

import time
from dataclasses import replace
from functools import partial

from tests.bench import workloads
from tests.bench.processes import Process
from tests.bench.sampling import WARM_TURN_COUNT, build_row
from tests.infra.emulator import OFFLINE
from tests.support.legacy_client import LegacyClient

TASKS_CAPABILITIES = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
POLL_SECONDS = 0.002


class BridgedFlow:
    """A two-round flow for a 2025-11-25 client: the call, the answer, and the GET for the result."""

    def run(self, process, repeat_count=1):
        costs = []

        def invoke(event, context):
            ((cost, reply),) = process.invoke([event])
            costs.append(cost)
            return reply

        client = LegacyClient(invoke)
        repetitions = []
        for _ in range(repeat_count):
            costs.clear()
            question = client.call("refund", order_id="A-1")
            assert client.answer(question, workloads.ANSWER).text == workloads.REFUND_TEXT
            repetitions.append(tuple(costs))
        return repetitions


def measure_rows(benchmark):
    for name, auth_mode in benchmark.auth_modes.items():
        with Process(benchmark.packager.build_ours().with_env(**auth_mode.env)) as process:
            times = benchmark.time_warm(
                {"ours": process}, workloads.get_order(headers=auth_mode.headers), "µs"
            )
            yield build_row(f"Tool call, `{name}`", "µs", times)

    local_env = {"MCP_LOCAL": "true", "MCP_LOCAL_DIR": str(benchmark.packager.build_directory / "stores")}
    with Process(replace(benchmark.packager.build_ours("ours_stores"), env=OFFLINE | local_env)) as process:
        yield from _measure_stores(benchmark, {"ours": process})


def _measure_stores(benchmark, processes):
    for label, workload in (
        ("Two-round flow", workloads.refund_order()),
        ("Two-round flow, `once=True`", workloads.refund_order("refund_once")),
        ("Two-round flow over the legacy bridge, three requests", BridgedFlow()),
        ("Background call", workloads.get_order("get_order_in_background")),
        ("Background call, 2,000 models", workloads.list_orders(2000, "list_orders_in_background")),
    ):
        yield build_row(label, "ms", benchmark.time_warm(processes, workload, "ms"))

    for label, call, phase in (
        ("Task: creation", workloads.get_order(), "creation"),
        ("Task: from creation to the result", workloads.get_order(), "execution"),
        ("Task: `tasks/get`", workloads.get_order(), "poll"),
        ("Task: `tasks/get`, 2,000 models", workloads.list_orders(2000), "poll"),
    ):
        times = benchmark.sample_turns(processes, partial(_time_task_phase, call, phase), WARM_TURN_COUNT)
        yield build_row(label, "ms", times)


def _time_task_phase(call, phase, process):
    seconds = {}
    create = replace(call, capabilities=TASKS_CAPABILITIES, is_expected=lambda result, _: "taskId" in result)
    ((seconds["creation"], task),) = create.run_round(process)

    start = time.perf_counter()
    poll = replace(create, method="tasks/get", params={"taskId": task["taskId"]})
    while task["status"] == "working":
        time.sleep(POLL_SECONDS)
        ((_, task),) = poll.run_round(process)
    seconds["execution"] = time.perf_counter() - start

    last_poll = replace(poll, is_expected=lambda result, name: call.is_expected(result["result"], name))
    ((seconds["poll"], _),) = last_poll.run_round(process)
    return [seconds[phase] * 1000]
