"""The filter that tells the kernel which system calls to stop for the tracer."""

from __future__ import annotations

import ctypes
import errno
import struct
from collections.abc import Collection

from torchsleuth.probe.protection.shortcut import UNTRACED_FOLDER
from torchsleuth.replay.tracing.calls import LIBC, checked
from torchsleuth.replay.tracing.processors import Processor

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _TRACE, _FAIL = 0x7FFF0000, 0x7FF00000, 0x00050000
_NUMBER, _PROCESSOR, _ARGUMENTS = 0, 4, 16
_SET_SECCOMP, _FILTER, _SET_NO_NEW_PRIVILEGES = 22, 2, 38
_EMPTY_PATH = 0x1000
# O_RDONLY with O_CLOEXEC, which Python adds.
_ONLY_READING = 0x80000

# Calls that fail with ENOSYS, so that their callers fall back on calls that are traced.
_ABSENT = (
    *("io_uring_setup", "openat2", "file_setattr"),
    *("setxattrat", "getxattrat", "listxattrat", "removexattrat"),
)
# Calls with which root could affect the whole machine.
_FORBIDDEN = (
    *("mount", "umount2", "chroot", "pivot_root", "swapon", "swapoff"),
    *("reboot", "sethostname", "settimeofday", "clock_settime"),
)
_FROM_UNTRACED_FOLDER = (0, _IF_EQUAL, UNTRACED_FOLDER % 2**32)
# Frequent calls that mostly need no tracer, if they pass all the tests in any one list. Each test
# is of an argument's lower half.
_EXEMPT = {
    "newfstatat": [[(3, _IF_ANY_BIT, _EMPTY_PATH)], [_FROM_UNTRACED_FOLDER]],
    "openat": [[_FROM_UNTRACED_FOLDER, (2, _IF_EQUAL, _ONLY_READING)]],
    "statx": [[(2, _IF_ANY_BIT, _EMPTY_PATH)]],
    "sendto": [[(5, _IF_EQUAL, 0)]],
}


def install(processor: Processor, traced: Collection[str]) -> None:
    """Installs the filter on this process and its descendants, irreversibly."""
    steps = [
        _step(_LOAD, _PROCESSOR),
        _step(_IF_EQUAL, processor.audit_code, yes=1),
        _step(_RETURN, _FAIL | errno.ENOSYS),
        _step(_LOAD, _NUMBER),
    ]
    for name, number in processor.numbers.items():
        if verdict := _verdict(name, traced):
            steps += [_step(_IF_EQUAL, number, no=len(verdict)), *verdict]
    steps.append(_step(_RETURN, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    checked(LIBC.prctl(_SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))))
    checked(LIBC.prctl(_SET_SECCOMP, ctypes.c_ulong(_FILTER), program, None, None))


def _verdict(name: str, traced: Collection[str]) -> list[bytes]:
    if name in _ABSENT or name in _FORBIDDEN:
        return [_step(_RETURN, _FAIL | (errno.ENOSYS if name in _ABSENT else errno.EPERM))]
    if name not in traced:
        return []
    steps = []
    for tests in _EXEMPT.get(name, ()):
        for done, (argument, test, value) in enumerate(tests, 1):
            rest = 2 * (len(tests) - done) + 1
            steps += [_step(_LOAD, _ARGUMENTS + 8 * argument), _step(test, value, no=rest)]
        steps.append(_step(_RETURN, _ALLOW))
    return [*steps, _step(_RETURN, _TRACE)]


def _step(operation: int, value: int, yes: int = 0, no: int = 0) -> bytes:
    return struct.pack("HBBI", operation, yes, no, value)
