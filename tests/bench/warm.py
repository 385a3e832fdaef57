"""Requests to a process that has already served them."""

from tests.bench import workloads
from tests.bench.implementations import PEERS
from tests.bench.report import HEADLINE_LABELS
from tests.bench.sampling import build_row, open_processes
from tests.bench.servers.data import POLICY

LEGACY_VERSION = "2025-11-25"
VALIDATING = ("ours", "sdk", "fastmcp")
MCP_SERVERS = (*VALIDATING, "awslabs")
# Times differ between processes of the same server, so one set of processes is not enough.
PROCESS_SET_COUNT = 5
LONG_TEXT = 'A line of a log file, "quoted", from a café in 東京.\n' * 18_000

# The label, the workload, the implementations that support it, the unit, and the target speedup.
ROWS = [
    (HEADLINE_LABELS["warm"], workloads.get_order(), ("ours", *PEERS), "µs", 2.2),
    ("Tool call, not `async`", workloads.get_order("find_order"), VALIDATING, "µs", 2.2),
    ("Tool call, our telemetry on", workloads.get_order(), ("telemetry", "sdk"), "µs", 1.5),
    ("Two-round flow", workloads.refund_order(), VALIDATING, "µs", 3),
    ("2,000 models, as a list", workloads.list_orders(2000), MCP_SERVERS, "ms", 5),
    ("2,000 models, inside one model", workloads.get_order_page(2000), VALIDATING, "ms", None),
    ("2,000 models, as an argument", workloads.count_items(2000), VALIDATING, "ms", None),
    ("1 MB of text, as argument and result", workloads.annotate_order(LONG_TEXT), VALIDATING, "ms", None),
    ("`tools/list`", workloads.list_tools(20), MCP_SERVERS, "µs", 5),
    ("Resource", workloads.read_resource("desk://policy", POLICY), MCP_SERVERS, "µs", None),
    (
        "Resource template",
        workloads.read_resource("desk://orders/A-1", "A-1 is shipped"),
        VALIDATING,
        "µs",
        None,
    ),
    ("Prompt", workloads.get_prompt(), VALIDATING, "µs", None),
    (f"{LEGACY_VERSION}: `initialize`", workloads.initialize_session(LEGACY_VERSION), VALIDATING, "µs", None),
    (f"{LEGACY_VERSION}: tool call", workloads.get_order(version=LEGACY_VERSION), MCP_SERVERS, "µs", None),
    (
        f"{LEGACY_VERSION}: `tools/list`",
        workloads.list_tools(20, version=LEGACY_VERSION),
        MCP_SERVERS,
        "µs",
        None,
    ),
]


def measure_rows(benchmark):
    ours = benchmark.packager.build_ours()
    implementations = {name: benchmark.packager.get_peer(name) for name in PEERS}
    implementations |= {"ours": ours.with_env(MCP_TELEMETRY="off"), "telemetry": ours}
    set_count = 1 if benchmark.is_quick else PROCESS_SET_COUNT
    times_by_set = [list(_time_rows(benchmark, implementations)) for _ in range(set_count)]
    for (label, _, _, unit, min_speedup), *row_times in zip(ROWS, *times_by_set, strict=True):
        samples = {name: [time for times in row_times for time in times[name]] for name in row_times[0]}
        yield build_row(label, unit, samples, min_speedup=min_speedup)


def _time_rows(benchmark, implementations):
    """Yield the times of each row in `ROWS`, from one new process for each implementation."""
    with open_processes(implementations) as processes:
        for _, workload, names, unit, _ in ROWS:
            selected = {processes[name].name: processes[name] for name in names}
            yield benchmark.time_warm(selected, workload, unit)
        assert '"CloudWatchMetrics"' in processes.pop("telemetry").read_log(), "Telemetry was not on"
        for name, process in processes.items():
            assert not process.read_log(), f"{name} spent time on logging:\n{process.read_log()[:500]}"
