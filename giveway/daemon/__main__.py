"""Entry point of each of the daemon's processes: `python -m giveway.daemon ROLE LAUNCH`."""

import importlib
import sys

from giveway.daemon.launch import Launch
from giveway.daemon.worker import set_process_name

# Role names are public, as process names, metric labels and journal names.
_MODULE_BY_ROLE = {"guardian": "guardian", "reflex": "fast_path", "round": "round"}


def main(role: str, launch: Launch) -> int:
    set_process_name("giveway" if role == "guardian" else f"giveway-{role}")
    if role == "round":
        from giveway.daemon.thrift import import_exporter_lightly

        import_exporter_lightly()
    return int(importlib.import_module(f"giveway.daemon.{_MODULE_BY_ROLE[role]}").main(launch))


sys.exit(main(sys.argv[1], Launch.parse(sys.argv[2])))
