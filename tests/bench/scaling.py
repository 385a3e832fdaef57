"""Time and memory at the smallest input, at a large one, and at ten times that."""

from dataclasses import replace

from tests.bench import workloads
from tests.bench.sampling import build_row, open_processes
from tests.bench.servers import data
from tests.bench.services import APP_SECRET
from tests.bench.workloads import call_tool, expect_text

TURN_COUNT = 3
REPEAT_COUNT = 5
LINE = 'A "quoted" line, in a café.\n'
LINES_PER_KILOBYTE = 34


def send_text(kilobytes):
    text = LINE * (kilobytes * LINES_PER_KILOBYTE)
    return call_tool("count_characters", {"text": text}, expect_text(str(len(text))))


def send_invalid_fields(count):
    orders = [order | {"total": "invalid"} for order in data.build_orders(count)]
    return call_tool("count_items", {"orders": orders}, lambda result, _: result["isError"])


def send_batch(length):
    return workloads.get_order(version="2025-03-26", batch_length=length, is_structured=False)


def replay_steps(count):
    return call_tool("run_steps", {"count": count}, expect_text(f"{count} damaged"), round_count=2)


def replay_large_step(count):
    return call_tool("run_large_step", {"count": count}, expect_text(f"{count} damaged"), round_count=2)


def replay_answers(count):
    return call_tool(
        "ask_questions", {"count": count}, expect_text(f"{count} damaged"), round_count=count + 1
    )


def read_secrets(count):
    return call_tool("read_secrets", {"count": count}, expect_text(str(count * len(APP_SECRET))))


def resolve_dependencies(count):
    return call_tool("count_dependencies", {}, expect_text(str(count)))


def call_last_mounted_server(count):
    return workloads.get_order(f"child{count - 1}_get_order")


def list_skills(count):
    return workloads.Workload("skills/list", {}, lambda result, _: len(result["skills"]) == count)


def read_skill_file(kilobytes):
    return workloads.read_resource("skill://skill-0/notes.md", LINE * (kilobytes * LINES_PER_KILOBYTE))


# The label, the large size, the workload for a size, and BENCH_FEATURE for servers/ours_scaling.py.
ROWS = [
    ("Kilobytes in a string argument", 300, send_text, ""),
    ("Models in an argument", 1000, workloads.count_items, ""),
    ("Invalid fields", 1000, send_invalid_fields, ""),
    ("Models in a result", 2000, workloads.list_orders, ""),
    ("Messages in a batch", 5, send_batch, ""),
    ("Steps replayed", 40, replay_steps, ""),
    ("Models in a replayed step", 40, replay_large_step, ""),
    ("Answers replayed", 9, replay_answers, ""),
    ("`get_secret` calls, cached", 10, read_secrets, ""),
    ("`Depends` with `yield`, in a chain", 5, resolve_dependencies, "depends"),
    ("Mounted servers with middleware: a call", 10, call_last_mounted_server, "mount"),
    ("Tools listed with `visible=`, as many hidden", 50, workloads.list_tools, "visible"),
    ("Skills listed", 50, list_skills, "skills"),
    ("Kilobytes in a skill's file", 100, read_skill_file, "skills"),
]


def measure_rows(benchmark):
    apikey = benchmark.auth_modes["apikey"]
    ours = benchmark.packager.build_ours("ours_scaling").with_env(**apikey.env)
    for label, large_size, create_workload, feature in ROWS:
        sizes = {"small": 1, "large": large_size, "tenfold": 10 * large_size}
        implementations = {}
        for name, size in sizes.items():
            env = {"BENCH_FEATURE": feature, "BENCH_SIZE": str(size)}
            if feature == "skills":
                directory = benchmark.packager.build_directory / f"{create_workload.__name__}-{size}"
                skill_count, kilobytes = (size, 1) if create_workload is list_skills else (1, size)
                _write_skills(directory, skill_count, kilobytes)
                env["BENCH_SKILLS_DIRECTORY"] = str(directory)
            implementations[name] = ours.with_env(**env)
        with open_processes(implementations) as processes:
            subjects = {
                name: (replace(create_workload(size), headers=apikey.headers), processes[name])
                for name, size in sizes.items()
            }
            yield build_row(label, "ms", _measure_sizes(benchmark, subjects), sizes=list(sizes.values()))


def _measure_sizes(benchmark, subjects):
    def time_last_round(subject):
        workload, process = subject
        return [costs[-1] * 1000 for costs in workload.run(process, REPEAT_COUNT)]

    samples = benchmark.sample_turns(subjects, time_last_round, TURN_COUNT)
    for name in ("large", "tenfold"):
        workload, process = subjects[name]
        process.traces_memory = True
        (allocated_bytes,) = workload.run(process)
        samples[f"{name}_kilobytes"] = [allocated_bytes[-1] / 1000]
    return samples


def _write_skills(directory, skill_count, file_kilobytes):
    for index in range(skill_count):
        skill = directory / f"skill-{index}"
        skill.mkdir(parents=True)
        (skill / "SKILL.md").write_text(f"---\nname: {skill.name}\ndescription: Refund.\n---\n{data.POLICY}")
        (skill / "notes.md").write_text(LINE * (file_kilobytes * LINES_PER_KILOBYTE))
