"""Reads where a rank was from the stacks that were taken while the job stood still."""

import os
import re
from typing import NamedTuple

from pgsim.record.history import Member

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)
_OWN_FILE = re.compile(r"/pgsim/(rank|launcher|guard|_boot)/|^<frozen")
_LIBRARY_FILE = re.compile(r"-packages/|/lib/python\d\.\d+/")
_RAYS_TRAINING = "/pgsim/rank/ray_processes.py"
_MAX_FRAMES = 24


class Frame(NamedTuple):
    file: str
    line: str
    function: str

    def __str__(self) -> str:
        return f"{self.function} at {self.file}:{self.line}"


def stack_at(member: Member, time: float) -> list[Frame]:
    """Of its training thread, the innermost frame first, if one was taken since its last call."""
    since = max((call.issued for call in member.calls if call.issued <= time), default=0)
    texts = [text for taken, text in member.stacks if since <= taken <= time]
    threads = texts[-1].split("(most recent call first):") if texts else [""]
    # The main thread comes last.
    training = next((thread for thread in threads if _RAYS_TRAINING in thread), threads[-1])
    frames = (Frame(*found) for found in _FRAME.findall(training))
    return [frame for frame in frames if not _OWN_FILE.search(frame.file)][:_MAX_FRAMES]


def describe_place(stack: list[Frame]) -> str:
    """As in "in load_batch at train.py:20"."""
    frame = next((frame for frame in stack if not _LIBRARY_FILE.search(frame.file)), stack[0])
    function = "" if frame.function == "<module>" else f"in {frame.function} "
    return f"{function}at {os.path.basename(frame.file)}:{frame.line}"
