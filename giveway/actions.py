"""The decisions that count actions in a window, in their figure `count`."""

# Each such decision's reason, and the name of its count in JSON output.
ACTION_NAMES = {
    "preempted": "preemptions",
    "migrated": "migrations",
    "batch-floor": "floor_suspensions",
}
