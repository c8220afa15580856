"""Installs the hooks that a fault needs, and no others."""

from pgsim.faults.keys import FILE_CALLS, PHASES
from pgsim.native.extension import Extension, Fields
from pgsim.rank.moments import calls, phases, steps


def follow(extension: Extension, fault: Fields, *, in_plan: bool = False) -> None:
    repeats = fault["nth"] or fault["times"] > 1 or fault["after"] or fault["p"] < 1
    if fault["step"] or (fault["trigger"] != "collective" and (in_plan or repeats)):
        steps.count_steps(extension)
    if fault["phase"] or fault["trigger"] == "gradient":
        phases.follow(extension, fault["phase"] or "backward")
    if fault["trigger"] == "gradient":
        phases.follow_backward(extension).reaches_gradients = True
    if fault["call"]:
        calls.watcher(extension).watch(fault["call"])
    if fault["breaks"] in ("store", "link"):
        extension.prepare_store_outage(fault["breaks"] == "link")


def survey(extension: Extension, functions: list[str]) -> None:
    """Logs every moment at which a fault could fire."""
    extension.survey()
    if FILE_CALLS in functions:
        steps.count_steps(extension)
        return
    for phase in PHASES:
        phases.follow(extension, phase)
    for function in functions:
        calls.watcher(extension).watch(function)
