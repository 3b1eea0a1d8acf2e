"""How much more memory this process may take before it is refused, or killed."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

_UNKNOWN_MACHINE = 32 * 2**30
# By cgroup version: the limit files, the usage file, and the statistic for reclaimable cache.
_GROUP_FILES = {
    "cgroup2": (("memory.max", "memory.high"), "memory.current", "inactive_file"),
    "cgroup": (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_inactive_file"),
}
_WANTED = re.compile(r"\n(MemAvailable|Commit\w+|Vm\w+|(?:total_)?inactive_file):?\s+(\d+)")


class Room(NamedTuple):
    """Sizes are in bytes. `is_capped` means that the run is limited to part of the machine."""

    total: int
    free: int
    is_capped: bool


class Memory:
    """Limits and use are read anew each time, since both change while a run goes on."""

    def __init__(self, proc: str = "/proc") -> None:
        self._proc = proc
        self._groups = list(self._find_groups())

    def room(self) -> Room:
        machine = _physical_memory()
        info = _numbers(f"{self._proc}/meminfo")
        free = info["MemAvailable"] * 1024 if "MemAvailable" in info else machine // 4
        caps = [cap for cap in self._group_caps() if cap[0] < machine] + list(self.process_caps())
        if _read(f"{self._proc}/sys/vm/overcommit_memory") == "2\n" and "CommitLimit" in info:
            caps.append((info["CommitLimit"] * 1024, info["Committed_AS"] * 1024))
        total = min([machine, *(limit for limit, _ in caps)])
        free = min([free, *(limit - used for limit, used in caps)])
        return Room(total, max(0, free), bool(caps))

    def holds_files_of(self, folder: str) -> bool:
        """Whether the folder is on a file system that lives in memory."""
        device = os.stat(folder).st_dev
        name = f"{os.major(device)}:{os.minor(device)}" if hasattr(os, "major") else ""
        return any(m[2] == name and m[-3] in ("tmpfs", "ramfs") for m in self._mounts())

    def _mounts(self) -> list[list[str]]:
        lines = _read(f"{self._proc}/self/mountinfo").splitlines()
        return [fields for fields in (line.split(" ") for line in lines) if len(fields) >= 10]

    def _find_groups(self) -> Iterator[tuple[str, str]]:
        """Yields the folder and version of the process's cgroup and of each of its ancestors."""
        paths = {}
        for line in _read(f"{self._proc}/self/cgroup").splitlines():
            controllers, _, path = line.partition(":")[2].partition(":")
            if not controllers or "memory" in controllers.split(","):
                paths["cgroup" if controllers else "cgroup2"] = path
        for mount in self._mounts():
            root, top, version = mount[3], mount[4], mount[-3]
            if version in paths and (version == "cgroup2" or "memory" in mount[-1].split(",")):
                # A container sees only its own part of the tree.
                below = posixpath.relpath(paths[version], root).split("/")
                parts = [] if below[0] in (".", "..") else below
                for depth in range(len(parts) + 1):
                    yield "/".join([top, *parts[:depth]]), version

    def _group_caps(self) -> Iterator[tuple[int, int]]:
        for folder, version in self._groups:
            limit_files, use_file, cache = _GROUP_FILES[version]
            texts = (_read(f"{folder}/{name}").strip() for name in limit_files)
            limit = min((int(text) for text in texts if text.isdigit()), default=2**63)
            if limit < 2**62:
                used = int(_read(f"{folder}/{use_file}") or 0)
                yield limit, used - _numbers(f"{folder}/memory.stat").get(cache, 0)

    def process_caps(self) -> Iterator[tuple[int, int]]:
        # Not `import resource`, which may find a module of the project's.
        limits = _read(f"{self._proc}/self/limits")
        for name, use in (("address space", "VmSize"), ("data size", "VmData")):
            limit = re.search(rf"^Max {name} +(\d+)", limits, re.MULTILINE)
            if limit:
                yield int(limit[1]), _numbers(f"{self._proc}/self/status").get(use, 0) * 1024


def own_use() -> tuple[int, int]:
    """Returns this process's peak resident memory and its current data size, or 0 if unknown."""
    status = _numbers("/proc/self/status")
    return status.get("VmHWM", status.get("VmRSS", 0)) * 1024, status.get("VmData", 0) * 1024


def _physical_memory() -> int:
    with contextlib.suppress(AttributeError, OSError, ValueError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return _UNKNOWN_MACHINE


def _read(path: str) -> str:
    parts: list[bytes] = []
    with contextlib.suppress(OSError):
        # Not `open`, which the program may have replaced.
        file = os.open(path, os.O_RDONLY)
        try:
            parts += iter(lambda: os.read(file, 2**14), b"")
        finally:
            os.close(file)
    return b"".join(parts).decode("utf-8", "surrogateescape")


def _numbers(path: str) -> dict[str, int]:
    found = _WANTED.findall("\n" + _read(path))
    return {name: int(number) for name, number in found}
