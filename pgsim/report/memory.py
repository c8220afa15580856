"""What the report says of the devices' memory."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import psutil

from pgsim.base.words import byte_size, named
from pgsim.record.counters import Count
from pgsim.record.processes import RankResult
from pgsim.record.state import JobState
from pgsim.vendors.simulated import DEFAULTS, DEVICE_MEMORY

_MAX_LISTED = 8


def notes_on_memory(
    state: JobState, ranks: list[RankResult], options: Mapping[str, Any]
) -> Iterator[str]:
    if options.get("full_size"):
        yield "large floating-point tensors held no values, so what depends on them is not judged"
        yield from _describe_peaks(ranks, options["device_memory"] or DEFAULTS[DEVICE_MEMORY])
    else:
        yield from _describe_excess(state, ranks)


def _describe_peaks(ranks: list[RankResult], capacity: int) -> Iterator[str]:
    peaks: Counter[int] = Counter()
    for rank in ranks:
        peaks[rank.rank] = max(peaks[rank.rank], rank.peak_device_bytes or 0)
    alike: dict[str, list[int]] = {}
    for number, peak in peaks.most_common():
        alike.setdefault(byte_size(peak), []).append(number)
    listed = [f"{size} on {named(numbers)}" for size, numbers in alike.items()]
    listed[_MAX_LISTED:] = ["less on the others"] if listed[_MAX_LISTED:] else []
    full = {r.rank for r in ranks if r.exception and "out of memory" in r.exception.message}
    fate = f"it does not fit in {{}}: {named(full)} ran out" if full else "it fits in {}"
    if not full and any(rank.has_failed for rank in ranks):
        fate += ", as far as it got"
    if listed:
        yield f"peak device memory: {', '.join(listed)}; {fate.format(byte_size(capacity))}"


def _describe_excess(state: JobState, ranks: list[RankResult]) -> Iterator[str]:
    """Device memory is the host's, and the kernel grants more of it than there is."""
    attempts = {rank.pid: rank.attempt for rank in ranks}
    totals: Counter[int] = Counter()
    for (pid, _), size in state.counters.by_keys(Count.PEAK_BYTES).items():
        totals[attempts.get(pid, 1)] += size
    held, there = max(totals.values(), default=0), psutil.virtual_memory().total
    if held > there:
        yield (
            f"the devices held {byte_size(held)} and this machine has {byte_size(there)}; a job "
            "that writes to that much needs --full-size"
        )
