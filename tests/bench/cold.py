"""From the start of a new process to its first response, and the artifact's size and memory."""

import io
import zipfile

from tests.bench import workloads
from tests.bench.implementations import PEERS
from tests.bench.processes import Process
from tests.bench.report import HEADLINE_LABELS
from tests.bench.sampling import build_row

TURN_COUNT = 21
SLOW_TURN_COUNT = 5
MANY_TOOLS = {"BENCH_TOOL_COUNT": "1000"}


def measure_rows(benchmark):
    apikey = benchmark.auth_modes["apikey"]
    oidc = benchmark.auth_modes["oidc"]
    pair = build_pair(benchmark, apikey)
    large_pair = build_pair(benchmark, apikey, **MANY_TOOLS)
    call = workloads.get_order(headers=apikey.headers)

    times = benchmark.time_cold(pair, call, TURN_COUNT)
    yield build_row(HEADLINE_LABELS["cold"], "ms", times, min_speedup=3)
    times = benchmark.time_cold(large_pair, call, SLOW_TURN_COUNT)
    yield build_row("Tool call, 1,000 tools", "ms", times, min_speedup=3)
    listing = workloads.list_tools(1000, headers=apikey.headers)
    times = benchmark.time_cold(large_pair, listing, SLOW_TURN_COUNT)
    yield build_row("Whole `tools/list`, 1,000 tools", "ms", times, min_speedup=4)
    times = benchmark.time_cold(pair, workloads.refund_order(headers=apikey.headers), TURN_COUNT)
    yield build_row("Second round", "ms", times, min_speedup=3)
    oidc_call = workloads.get_order(headers=oidc.headers)
    times = benchmark.time_cold(build_pair(benchmark, oidc), oidc_call, TURN_COUNT)
    yield build_row("Tool call, `oidc`", "ms", times, min_speedup=3)

    yield from _measure_without_bytecode(benchmark, pair, call)
    yield _measure_without_authentication(benchmark)

    subjects = pair | {"floor": benchmark.packager.get_peer("floor")}
    megabytes = {name: [_measure_peak_megabytes(subjects[name], apikey.headers)] for name in subjects}
    yield build_row(HEADLINE_LABELS["memory"], "MB", megabytes, max_value=50)
    artifact = benchmark.packager.build_ours(server=None).directory
    megabytes = {"ours": [_measure_zip(artifact)]}
    yield build_row("The example app's artifact, zipped", "MB", megabytes, max_value=20)


def build_pair(benchmark, auth_mode, **env):
    """Return this template and the official SDK, configured for `auth_mode`."""
    return {
        "ours": benchmark.packager.build_ours(**env).with_env(**auth_mode.env),
        "sdk": benchmark.packager.get_peer("sdk", **env).with_env(**auth_mode.env),
    }


def _measure_without_bytecode(benchmark, pair, call):
    sources = {name: implementation.copy_without_bytecode() for name, implementation in pair.items()}
    times = benchmark.time_cold(sources | {"built": pair["ours"]}, call, SLOW_TURN_COUNT)
    built_times = times.pop("built")
    yield build_row("Tool call, no bytecode for the SDK", "ms", times | {"ours": built_times}, min_speedup=4)
    yield build_row("Tool call, no bytecode for either", "ms", times)


def _measure_without_authentication(benchmark):
    implementations = {name: benchmark.packager.get_peer(name) for name in PEERS}
    implementations["ours"] = benchmark.packager.build_ours()
    times = benchmark.time_cold(implementations, workloads.get_order(), TURN_COUNT)
    return build_row("Tool call, no authentication", "ms", times, min_speedup=2.3, max_floor_overhead=0.15)


def _measure_peak_megabytes(implementation, headers):
    with Process(implementation) as process:
        workloads.list_tools(20, headers=headers).run(process)
        for _ in range(10):
            workloads.get_order(headers=headers).run(process, 20)
        return process.read_peak_megabytes()


def _measure_zip(directory):
    """Return the megabytes of a zip file with the compression that `sam deploy` uses."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path in directory.rglob("*"):
            if path.is_file():
                archive.write(path, path.relative_to(directory))
    return buffer.tell() / 1e6
