"""A daemon that protects "service" from "batch", and what its fast path has done."""

import json
from pathlib import Path


def start_daemon(rig, directory, options=None, **settings):
    """`settings` are top-level keys of the settings file, and `options` are ChildDaemon's."""
    classes = {"protect": rig.make("service"), "batch": rig.make("batch")}
    workloads = [{"class": class_, "path": path} for class_, path in classes.items()]
    (directory / "config.json").write_text(json.dumps({"workloads": workloads} | settings))
    return rig.daemon("--config", str(directory / "config.json"), **options or {})


def get_notice_codes(daemon):
    return {notice["code"] for notice in daemon.ask("sync")["notices"]}


def find_worker_pids(daemon):
    """Return the pids of the migration workers."""
    pid = daemon.ask()["processes"]["reflex"]
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
