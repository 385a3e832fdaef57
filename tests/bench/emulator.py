"""Cold starts and process replacement under AWS's Runtime Interface Emulator."""

import time

from tests.bench import workloads
from tests.bench.cold import TURN_COUNT, build_pair
from tests.bench.processes import EmulatedProcess
from tests.bench.sampling import build_row

REPLACEMENT_TURN_COUNT = 3
# Long enough for the full two seconds that the runtime reserves for its restart.
TIMEOUT_SECONDS = 10


def measure_rows(benchmark):
    for label, mode_name, create_workload in (
        ("Tool call", "apikey", workloads.get_order),
        ("Second round", "apikey", workloads.refund_order),
        ("Tool call, `oidc`", "oidc", workloads.get_order),
    ):
        auth_mode = benchmark.auth_modes[mode_name]
        workload = create_workload(headers=auth_mode.headers)
        times = benchmark.time_cold(build_pair(benchmark, auth_mode), workload, TURN_COUNT, EmulatedProcess)
        yield build_row(label, "ms", times, min_speedup=3)
    yield _measure_replacement(benchmark)


def _measure_replacement(benchmark):
    apikey = benchmark.auth_modes["apikey"]
    interrupted_at_path = benchmark.packager.build_directory / "interrupted-at"
    ours = benchmark.packager.build_ours("ours_timeout")
    ours = ours.with_env(BENCH_INTERRUPTED_AT_PATH=str(interrupted_at_path), **apikey.env)
    call = workloads.get_order(headers=apikey.headers)
    blocking_call = workloads.call_tool(
        "block", {}, lambda result, _: result["isError"], headers=apikey.headers
    )

    def take_samples(process):
        # The emulator holds the first reply until the new process is ready, so both calls are included.
        blocking_call.run(process)
        call.run(process)
        return [(time.monotonic() - float(interrupted_at_path.read_text())) * 1000]

    with EmulatedProcess(ours, timeout_seconds=TIMEOUT_SECONDS) as process:
        call.run(process)
        times = benchmark.sample_turns({"ours": process}, take_samples, REPLACEMENT_TURN_COUNT)
    return build_row("Process replacement: from a timeout to the next call's result", "ms", times)
