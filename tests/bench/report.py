"""Formats results as Markdown, and inserts them between the markers of a page."""

import re

IMPLEMENTATION_TITLES = {
    "ours": "This template",
    "sdk": "Official SDK",
    "fastmcp": "FastMCP",
    "awslabs": "awslabs",
    "floor": "Floor",
}
HEADLINE_LABELS = {
    "cold": "Cold start: tool call, 20 tools, `apikey`",
    "warm": "Warm tool call",
    "memory": "Peak memory",
}
_VALUE_TITLES = IMPLEMENTATION_TITLES | {"example": "Example app", "many_tools": "1,000 tools"}
_TEXT_COLUMNS = ("Measurement", "Target", "Status")
_BLOCK = re.compile(r"(<!-- (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def format_value(value, unit):
    decimal_count = 0 if value >= 100 else 1 if value >= 1 else 2
    return f"{value:,.{decimal_count}f} {unit}"


def evaluate_targets(row):
    """Return whether each target of `row` is met, by its description."""
    values = row["values"]
    targets = {}
    if min_speedup := row.get("min_speedup"):
        targets[f"{min_speedup}x"] = row["speedup"] >= min_speedup
    if overhead := row.get("max_floor_overhead"):
        targets[f"floor + {overhead:.0%}"] = values["ours"] <= values["floor"] * (1 + overhead)
    if max_value := row.get("max_value"):
        targets[f"at most {max_value} {row['unit']}"] = values["ours"] <= max_value
    return targets


def format_cells(row):
    """Return the cells of `row`, by column title."""
    if "sizes" in row:
        return _format_scaling_cells(row)
    cells = {"Measurement": row["label"]}
    for name, title in _VALUE_TITLES.items():
        if name in row["values"]:
            cells[title] = format_value(row["values"][name], row["unit"])
    if speedup := row.get("speedup"):
        cells["Ratio"] = f"{speedup:.2f}x"
    if targets := evaluate_targets(row):
        cells["Target"] = "; ".join(targets)
        cells["Status"] = "; ".join("met" if is_met else "**not met**" for is_met in targets.values())
    return cells


def _format_scaling_cells(row):
    values = row["values"]
    return {
        "Measurement": row["label"],
        "Sizes": " / ".join(f"{size:,}" for size in row["sizes"]),
        "Times": " / ".join(format_value(values[name], "ms") for name in ("small", "large", "tenfold")),
        "Time growth": f"{values['tenfold'] / values['large']:.1f}x",
        "Allocated": f"{values['tenfold_kilobytes']:,.0f} kB",
        "Allocation growth": f"{values['tenfold_kilobytes'] / values['large_kilobytes']:.1f}x",
    }


def format_table(rows):
    cell_rows = [format_cells(row) for row in rows]
    longest_first = sorted(cell_rows, key=len, reverse=True)
    titles = list(dict.fromkeys(title for cells in longest_first for title in cells))
    lines = [titles, ["---" if title in _TEXT_COLUMNS else "--:" for title in titles]]
    lines += [[cells.get(title, "") for title in titles] for cells in cell_rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def list_rows(results):
    return [row for section in results["sections"].values() for row in section["rows"]]


def render_page(page, results):
    """Return `page` with each block from `<!-- name -->` to `<!-- end -->` written from `results`."""
    blocks = {name: format_table(section["rows"]) for name, section in results["sections"].items()}
    blocks["summary"] = _format_summary(list_rows(results))
    blocks["environment"] = _format_environment(results)
    if headline_rows := _list_headline_rows(results):
        blocks["headline"] = format_table(headline_rows)

    def replace_block(match):
        start_marker, name, end_marker = match.groups()
        return start_marker + blocks[name] + end_marker if name in blocks else match[0]

    return _BLOCK.sub(replace_block, page)


def _list_headline_rows(results):
    """Return the rows for the README: only this template and the official SDK, without targets."""
    rows = {row["label"]: row for row in list_rows(results)}
    headline_rows = []
    for label in HEADLINE_LABELS.values():
        if row := rows.get(label):
            values = {name: row["values"][name] for name in ("ours", "sdk")}
            headline_rows.append(
                {"label": label, "unit": row["unit"], "values": values, "speedup": row["speedup"]}
            )
    return headline_rows


def _format_summary(rows):
    outcomes = [is_met for row in rows for is_met in evaluate_targets(row).values()]
    return f"**{sum(outcomes)} of {len(outcomes)} targets are met.**\n"


def _format_environment(results):
    sections = results["sections"].values()
    machines = "; ".join(dict.fromkeys(section["machine"] for section in sections))
    load_average = max(section["load_average"] for section in sections)
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    return f"{machines}, with a load average of at most {load_average:.1f}.\n{versions}.\n"
