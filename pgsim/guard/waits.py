"""Tells from another thread's Python frame whether it is in a call that cannot involve a device.

Python does not say which native function a frame is calling. So this reads the name of the call
from the bytecode, as in `time.sleep` or `self.lock.acquire`, and looks it up without running any
of the program's code.
"""

import dis
import inspect
import itertools
from collections.abc import Sequence
from types import BuiltinFunctionType, FrameType

# Python's native modules that sleep, lock, read, write or compress.
_HOST_MODULES = {
    *("time", "_thread", "_queue", "_signal", "_multiprocessing", "_posixsubprocess"),
    *("io", "_io", "posix", "fcntl", "mmap", "select", "_socket", "_ssl", "sqlite3", "_sqlite3"),
    *("zlib", "_bz2", "_lzma", "_zstd", "_hashlib", "binascii"),
}
# torch's classes that work on the host alone.
_HOST_CLASSES = {"PyTorchFileWriter", "PyTorchFileReader", "Store", "ProcessGroupGloo"}
_VARIABLE_LOADS = ("LOAD_FAST", "LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION", "CALL_FUNCTION_KW", "CALL_FUNCTION_EX", "CALL_METHOD")


def is_in_host_call(frame: FrameType) -> bool:
    """False if it may be waiting for a device, or if that cannot be told."""
    instructions = list(dis.get_instructions(frame.f_code))
    current = sum(instruction.offset <= frame.f_lasti for instruction in instructions) - 1
    if instructions[current].opname in ("BEFORE_WITH", "SETUP_WITH"):
        return True  # The native context managers that block are locks.
    # Python 3.11 makes some calls in the instruction before the call's own.
    while instructions[current].opname in ("PRECALL", "EXTENDED_ARG"):
        current += 1
    if not (names := _callee_names(instructions[: current + 1])):
        return False
    scopes = (frame.f_locals, frame.f_globals, frame.f_builtins)
    owner, callee = None, next((scope[names[0]] for scope in scopes if names[0] in scope), None)
    for name in names[1:]:
        owner, callee = callee, inspect.getattr_static(callee, name, None)
    if isinstance(callee, BuiltinFunctionType):
        if callee is print or callee is input or callee.__module__ in _HOST_MODULES:
            return True
        owner = callee.__self__
    return any(
        kind.__module__ in _HOST_MODULES or kind.__name__ in _HOST_CLASSES
        for kind in type(owner).__mro__
    )


def _callee_names(instructions: Sequence[dis.Instruction]) -> list[str]:
    """For instructions that end in a call of `a.b.c`, those three names. Otherwise none."""
    expression = _last_call(instructions)
    steps = [step for step in expression if step.opname not in ("PUSH_NULL", "EXTENDED_ARG")]
    if not steps or not steps[0].opname.startswith(_VARIABLE_LOADS):
        return []
    attributes = itertools.takewhile(lambda s: s.opname in ("LOAD_ATTR", "LOAD_METHOD"), steps[1:])
    chain = [steps[0], *attributes]
    # In `a.b().c()` or `a[0].c()`, the stack comes back down to the chain before the last call.
    rest = expression[expression.index(chain[-1]) + 1 : -1]
    depths = zip(rest, itertools.accumulate(map(_stack_effect, rest)), strict=True)
    if any(depth <= 0 and step.opname not in ("PRECALL", "EXTENDED_ARG") for step, depth in depths):
        return []
    # From Python 3.13 one instruction can load two variables.
    return [step.argval if isinstance(step.argval, str) else step.argval[0] for step in chain]


def _last_call(instructions: Sequence[dis.Instruction]) -> Sequence[dis.Instruction]:
    """The instructions of the call at the end: together they push one value."""
    depth = 0
    if instructions[-1].opname in _CALLS:
        for start in reversed(range(len(instructions))):
            if instructions[start].opcode in dis.hasjrel + dis.hasjabs:
                break
            if (depth := depth + _stack_effect(instructions[start])) >= 1:
                return instructions[start:]
    return []


def _stack_effect(instruction: dis.Instruction) -> int:
    return dis.stack_effect(instruction.opcode, instruction.arg)
