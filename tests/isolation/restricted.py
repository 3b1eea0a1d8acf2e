"""Runs a command on a system that forbids some things: `restricted.py WHAT,... COMMAND...`.

A seccomp filter does it, as in a container, and so binds this process tree alone.
"""

import ctypes
import errno
import os
import struct
import sys

CALLS = {
    "x86_64": {"namespaces": (272, 308), "ptrace": (101,), "landlock": (444,)},
    "aarch64": {"namespaces": (97, 268), "ptrace": (117,), "landlock": (444,)},
}


def forbid(names):
    steps = [(0x20, 0, 0, 0)]
    for number in (number for name in names for number in CALLS[os.uname().machine][name]):
        steps += [(0x15, 0, 1, number), (0x06, 0, 0, 0x50000 | errno.EPERM)]
    steps.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    libc = ctypes.CDLL(None)
    assert libc.prctl(38, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0
    assert libc.prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0


if __name__ == "__main__":
    forbid(sys.argv[1].split(","))
    os.execvp(sys.argv[2], sys.argv[2:])
