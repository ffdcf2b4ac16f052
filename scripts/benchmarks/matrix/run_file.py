"""Raw results as JSON lines: a header, then each run as soon as it has been measured."""

import json
from dataclasses import dataclass
from pathlib import Path

from benchmarks.matrix.cells import Cell, Run
from monitor.errors import GivewayError


@dataclass(frozen=True)
class Header:
    kernel: str
    cpu_count: int
    icount: bool
    arms: list[str]
    run_count: int


def append_record(path: Path, record: Header | Run) -> None:
    with path.open("a") as file:
        file.write(json.dumps(vars(record)) + "\n")


def read_runs(path: Path) -> tuple[Header, list[Run]]:
    lines = path.read_text().split("\n")[:-1]  # An interruption can leave half a line.
    try:
        header, *records = map(json.loads, lines)
        runs = [Run(**record | {"cell": Cell(*record["cell"])}) for record in records]
        return Header(**header), runs
    except (KeyError, TypeError, ValueError) as error:
        raise GivewayError(
            f"{path} is not a file of runs: {error}.", "pass a file that --save wrote."
        ) from error
