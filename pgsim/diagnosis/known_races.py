"""Races in libraries that every job on them would meet. docs/races.md has the proof of each."""

import re
from collections.abc import Iterable

# What the summary says, and frames that one of the two accesses has, the innermost first.
_KNOWN = {
    "Lightning builds DistributedDataParallel on a stream that nothing waits for": re.compile(
        r"/nn/parallel/distributed\.py:\d+ in __init__\n"
        r".*lightning.*/strategies/ddp\.py:\d+ in (_setup_model|setup_module)$",
        re.MULTILINE,
    ),
}


def known_race_in(stacks: Iterable[list[str]]) -> str | None:
    texts = ["\n".join(stack) for stack in stacks]
    return next((what for what, frames in _KNOWN.items() if any(map(frames.search, texts))), None)
