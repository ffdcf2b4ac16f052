"""The settings to try."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from giveway.config.evictors import Evictors
from giveway.config.fields import Fields
from giveway.config.findings import Findings, Place
from giveway.config.model import Config, Selector
from giveway.config.resolve import resolve
from giveway.config.sources import Document, NodeFacts
from giveway.discovery.plain import pod_of
from giveway.policy.switches import declares
from monitor.errors import BadInputError
from monitor.paths import Cgroup

MAX_CANDIDATES = 64
CURRENT = "as configured"

_POLICY = "resourceUsedThresholdWithBE.cpuSuppressPolicy"


class Candidate(NamedTuple):
    name: str
    changes: Mapping[str, str]
    config: Config


def _differences(fields: Any, defaults: Any) -> Any:
    if isinstance(fields, dict) and isinstance(defaults, dict):
        changed = (key for key in fields if fields[key] != defaults.get(key))
        return {key: _differences(fields[key], defaults.get(key)) for key in changed}
    return fields


def document(config: Config) -> Fields:
    """A file of giveway's own that gives these settings, without what is the default anyway."""
    fields: Fields = _differences(msgspec.to_builtins(config), msgspec.to_builtins(Config()))
    return fields | {"standing": config.standing, "reflex": config.reflex}


def _changed(config: Config, changes: Mapping[str, str]) -> Candidate:
    fields = msgspec.json.decode(msgspec.json.encode(document(config)))
    for key, value in changes.items():
        *sections, name = key.split(".")
        section = reduce(
            lambda f, s: f.setdefault(s, {}) if isinstance(f, dict) else f, sections, fields
        )
        if not isinstance(section, dict):
            raise BadInputError(f"--try: {key} is not a setting.", "see `giveway check` for keys.")
        section[name] = value
    changed = resolve([Document(Place("--try"), fields)], NodeFacts(), Findings()).config
    name = " ".join(f"{key.rpartition('.')[2]}={value}" for key, value in changes.items())
    return Candidate(name, changes, changed)


def _grid(tries: Sequence[str]) -> list[Mapping[str, str]]:
    axes: dict[str, list[str]] = {}
    for text in tries:
        key, _, values = text.partition("=")
        if not (key and all(values.split(","))):
            raise BadInputError(
                f"--try {text!r} is not KEY=VALUE,VALUE...",
                "write it as in --try migration=true,false.",
            )
        axes.setdefault(key, []).extend(values.split(","))
    if (count := math.prod(map(len, axes.values()))) > MAX_CANDIDATES:
        raise BadInputError(
            f"--try makes {count} combinations, and the limit is {MAX_CANDIDATES}.",
            "tune fewer settings at once.",
        )
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _get_default_changes(config: Config) -> list[Mapping[str, str]]:
    """Return each value of the settings that change scheduling, one setting at a time."""
    switches = ["reflex", "migration", "standing"] if config.reflex else ["reflex", "standing"]
    changes: list[Mapping[str, str]] = [
        {key: value} for key in switches for value in ("true", "false")
    ]
    return [*changes, {_POLICY: "latency"}, {_POLICY: "cfsQuota"}]


def candidates(config: Config, tries: Sequence[str]) -> list[Candidate]:
    """The present settings first. One that comes to the same as an earlier one is left out."""
    found = [Candidate(CURRENT, {}, config)]
    for changes in _grid(tries) if tries else _get_default_changes(config):
        candidate = _changed(config, changes)
        if config.kubernetes.enable or candidate.config.kubernetes.enable:
            raise BadInputError(
                "tune does not run with kubernetes.enable.",
                "name the pods' cgroups with --protect and --batch, with the DaemonSet stopped.",
            )
        if all(candidate.config != other.config for other in found):
            found.append(candidate)
    return found


def _undeclared(selector: Selector) -> Selector:
    lasting = declares(pod_of(selector, Cgroup("/", 0)))
    return replace(selector, requests={}, limits={}) if lasting else selector


def reversible(config: Config) -> Config:
    """Without what a trial could not take back: evictions, and limits that outlive the daemon."""
    return replace(config, evictors=Evictors(), workloads=tuple(map(_undeclared, config.workloads)))
