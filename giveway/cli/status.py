"""`status`."""

from typing import Any

import click

from giveway.cli import options
from giveway.cli.daemon import ask_daemon
from giveway.text import duration, figure, problem, table, unrecorded

_DECISIONS_SHOWN = 6
_FIGURES_A_LINE = 6


def _format_reason(decision: dict[str, Any]) -> str:
    return str(decision["reason"]).replace("-", " ")


def _format_decision_row(decision: dict[str, Any], pods: dict[str, str]) -> list[object]:
    figures = decision["figures"]
    # A daemon that has run since before an upgrade may lack these figures.
    if "late_count" in figures:
        detail = (
            f"{figures['late_count']} of {figures['wait_count']} waits were late behind batch "
            f"work (target {duration(figures['target_ns'])}, "
            f"longest wait {duration(figures['wait_ns'])})"
        )
    else:
        detail = ", ".join(figure(name, value) for name, value in figures.items())
    name = pods.get(decision["path"], decision["path"])
    return [decision["time"][11:], name, _format_reason(decision), detail]


def _workload_row(workload: dict[str, Any], pods: dict[str, str]) -> list[object]:
    from monitor import paths

    memory_bytes, culprit = workload["memory_bytes"], next(iter(workload["behind_ns"]), None)
    return [
        pods.get(workload["path"], workload["path"]),
        workload["class"],
        culprit and pods.get(paths.nearest(culprit, pods) or "", culprit),
        workload["waits"],
        workload["late_waits"],
        duration(workload["p99_ns"]),
        duration(workload["target_ns"]),
        f"{workload['cpu_cores']:.2f}",
        memory_bytes and f"{memory_bytes / 2**20:.0f} MiB",
    ]


def _rule_rows(rule: dict[str, Any]) -> list[list[object]]:
    figures = [figure(name, value) for name, value in rule["figures"].items()]
    starts = range(0, len(figures), _FIGURES_A_LINE)
    first, *more = [", ".join(figures[at : at + _FIGURES_A_LINE]) for at in starts] or [""]
    return [[rule["rule"], rule["reason"].replace("-", " "), first], *(["", "", m] for m in more)]


def _render(status: dict[str, Any]) -> str:
    from giveway.discovery.kubelet import is_pod

    metrics = f"metrics at http://{status['listen']}/metrics" if status["listen"] else "no metrics"
    sections = [f"{status['state']}, pid {status['processes']['guardian']}, {metrics}"]
    if status["standing"]:
        tense = "would be in force" if status["state"] == "dry-run" else "in force"
        sections[0] += f"\n{tense}: {', '.join(status['standing'])}"
    pods = {w["path"]: w["name"] for w in status["workloads"] if is_pod(w["path"])}
    rows = [_workload_row(workload, pods) for workload in status["workloads"]]
    rows += [[f"{p['name']} (pending)", p["class"], *[None] * 7] for p in status["pending"]]
    if rows:
        header = [
            "WORKLOAD",
            "CLASS",
            "BEHIND",
            "WAITS",
            "LATE",
            "P99",
            "TARGET",
            "CORES",
            "MEMORY",
        ]
        sections.append(table(header, rows, left=3))
    else:
        sections.append("No workloads. Name some, or start one with `giveway exec`.")
    if status["rules"]:
        rows = [row for rule in status["rules"] for row in _rule_rows(rule)]
        sections.append(table(["RULE", "REASON", "FIGURES"], rows, left=3))
    if status["limits"]:
        rows = [[s["path"], s["knob"], s["value"], _format_reason(s)] for s in status["limits"]]
        first = "WOULD LIMIT" if status["state"] == "dry-run" else "LIMITED"
        sections.append(table([first, "KNOB", "VALUE", "WHY"], rows, left=4))
    if decisions := status["decisions"][-_DECISIONS_SHOWN:]:
        rows = [_format_decision_row(decision, pods) for decision in decisions]
        sections.append(table(["DECIDED", "WORKLOAD", "REASON", "FIGURES"], rows, left=4))
    if evictions := status["evictions"][-_DECISIONS_SHOWN:]:
        rows = [[e[k] for k in ("time", "name", "evictor", "step", "detail")] for e in evictions]
        sections.append(table(["EVICTION", "VICTIM", "EVICTOR", "STEP", "DETAIL"], rows, left=5))
    sections += [problem("notice", notice["cause"], notice["fix"]) for notice in status["notices"]]
    sections += [
        problem(
            t["result"], f"{t['knob']} of {t['path']}: {t['detail']}.", "giveway retries later."
        )
        for t in status["troubles"]
    ]
    return "\n\n".join(sections + unrecorded(status["losses"]))


@click.command()
@options.state_option
@options.json_option
def status(state_dir: str, as_json: bool) -> None:
    """Show the last second, what is limited, and what the fast path did."""
    reply = ask_daemon(state_dir)
    if as_json:
        options.print_json(reply)
    else:
        click.echo(_render(reply))
