"""Takes interleaved samples, so that other load on the machine slows every implementation equally."""

from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median

from tests.bench.implementations import Packager
from tests.bench.processes import ColdProcess, Process

UNITS_PER_SECOND = {"µs": 1e6, "ms": 1e3}
WARM_TURN_COUNT = 15


@dataclass(frozen=True)
class Benchmark:
    """What each section's `measure_rows` receives."""

    packager: Packager
    #: By name, from `services.run_services`.
    auth_modes: dict
    #: One turn for each row: it checks the responses, and its figures are meaningless.
    is_quick: bool

    def sample_turns(self, subjects, take_samples, turn_count):
        """Return, for each name in `subjects`, a list with each turn's median of `take_samples(subject)`."""
        names = list(subjects)
        samples = {name: [] for name in names}
        for turn in range(1 if self.is_quick else turn_count):
            first_index = turn % len(names)
            for name in names[first_index:] + names[:first_index]:
                samples[name].append(median(take_samples(subjects[name])))
        return samples

    def time_warm(self, processes, workload, unit):
        """Return each process's times for all the requests of `workload`."""
        repeat_count = 30 if unit == "µs" else 3

        def take_samples(process):
            return [sum(costs) * UNITS_PER_SECOND[unit] for costs in workload.run(process, repeat_count)]

        for process in processes.values():
            workload.run(process)
        return self.sample_turns(processes, take_samples, WARM_TURN_COUNT)

    def time_cold(self, implementations, workload, turn_count, process_class=ColdProcess):
        """Return the milliseconds that a new process takes for the last round of `workload`."""

        def take_samples(implementation):
            previous_result = None
            for round_number in range(1, workload.round_count + 1):
                with process_class(implementation) as process:
                    ((seconds, previous_result),) = workload.run_round(
                        process, round_number, [previous_result]
                    )
            return [seconds * 1000]

        return self.sample_turns(implementations, take_samples, turn_count)


@contextmanager
def open_processes(implementations):
    """Yield a `Process` for each implementation, under the same name."""
    with ExitStack() as stack:
        yield {name: stack.enter_context(Process(value)) for name, value in implementations.items()}


def build_row(label, unit, samples, peer="sdk", **options):
    """`options` has the targets: `min_speedup` over `peer`, `max_floor_overhead` and `max_value`."""
    values = {name: float(f"{median(turns):.4g}") for name, turns in samples.items()}
    row = {"label": label, "unit": unit, "values": values, **options}
    if peer in samples:
        # Within each turn, because a shared machine's speed changes from one turn to the next.
        pairs = zip(samples[peer], samples["ours"], strict=True)
        row["speedup"] = median(peer_value / our_value for peer_value, our_value in pairs)
    return row
