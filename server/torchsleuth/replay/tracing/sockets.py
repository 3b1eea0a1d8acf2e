"""Sends connections and datagrams to the gateway, unless they stay within the replay."""

from __future__ import annotations

import errno
import os
import socket
import stat
import struct
from functools import partial

from torchsleuth.probe.protection.gateway import Gateway, is_local
from torchsleuth.probe.protection.short_names import short_name
from torchsleuth.replay.tracing import listeners
from torchsleuth.replay.tracing.calls import Call, Handlers, error_of
from torchsleuth.replay.tracing.files import Files
from torchsleuth.replay.tracing.listeners import MAPPED
from torchsleuth.replay.tracing.paths import Paths

_HOST_AT = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}
_LONGEST_ADDRESS, _LONGEST_SOCKET_PATH = 128, 107
_DISCARD_PORT = 9
_MESSAGE_SIZE, _BATCHED_MESSAGE_SIZE = 56, 64


class Sockets:
    """Handles socket calls. With no `gateway`, only Unix sockets' paths are redirected."""

    def __init__(self, paths: Paths, files: Files, gateway: Gateway | None) -> None:
        self._paths, self._files, self._gateway = paths, files, gateway
        self._listeners = listeners.Listeners()
        self._routes: dict[tuple[str, int], tuple[str, int]] = {}
        self._short_cuts: dict[str, str] = {}

    def handlers(self) -> Handlers:
        return {
            "bind": self._bind,
            "connect": partial(self._send, 1),
            "sendto": partial(self._send, 4),
            "sendmsg": self._send_message,
            "sendmmsg": self._send_messages,
        }

    def _bind(self, call: Call) -> None:
        if path := _path_in(_address(call, call.arguments[1], call.integer(2))):
            entry = self._paths.find_text(call, path, None, follows=False)
            if entry.mode:
                raise error_of(errno.EADDRINUSE)
            _replace(call, 1, self._unix_address(self._files.vacant_place(entry)))

    def _send(self, index: int, call: Call) -> None:
        if routed := self._routed(call, call.arguments[index], call.integer(index + 1)):
            _replace(call, index, routed)

    def _send_message(self, call: Call) -> None:
        message = call.read(call.arguments[1], _MESSAGE_SIZE)
        if routed := self._routed(call, *struct.unpack_from("Qi", message)):
            name = struct.pack("Qi", call.push(routed), len(routed))
            call.arguments[1] = call.push(name + message[len(name) :])

    def _send_messages(self, call: Call) -> None:
        """Refuses a batch that needs routing, so that the caller sends its messages one by one."""
        for index in range(call.integer(2)):
            message = call.read(call.arguments[1] + index * _BATCHED_MESSAGE_SIZE, _MESSAGE_SIZE)
            if self._routed(call, *struct.unpack_from("Qi", message)):
                raise error_of(errno.ENOSYS)

    def _routed(self, call: Call, pointer: int, size: int) -> bytes | None:
        """The address to use instead, if any."""
        address = _address(call, pointer, size)
        family = int.from_bytes(address[:2], "little")
        if family == socket.AF_UNIX:
            path = self._routed_path(call, address)
            return self._unix_address(path) if path else None
        if family not in (socket.AF_INET, socket.AF_INET6) or not self._gateway:
            return None
        span = _HOST_AT[socket.AddressFamily(family)]
        host = socket.inet_ntop(family, address[span])
        prefix = MAPPED if host.startswith(MAPPED) else ""
        port = int.from_bytes(address[2:4], "big")
        host, port = self._routed_port(self._gateway, host.removeprefix(prefix), port)
        routed = bytearray(address)
        routed[2:4], routed[span] = port.to_bytes(2, "big"), socket.inet_pton(family, prefix + host)
        return None if routed == address else bytes(routed)

    def _routed_port(self, gateway: Gateway, host: str, port: int) -> tuple[str, int]:
        if (host, port) not in self._routes:
            if not gateway.is_open(host, port) and is_local(host):
                found = listeners.at_port(host, port)
                if found and self._listeners.are_own(found):
                    return host, port
                # A listener of ours may have closed while we looked.
                if not found or not found & listeners.at_port(host, port):
                    # Nothing listens, so have the connection refused, as for a rank that comes
                    # early. The discard port ensures that, even if /proc missed a listener.
                    return host, _DISCARD_PORT
            self._routes[host, port] = gateway.route(host, port)
        return self._routes[host, port]

    def _routed_path(self, call: Call, address: bytes) -> str | None:
        if path := _path_in(address):
            entry = self._paths.find_text(call, path, None, follows=True)
            is_others = stat.S_ISSOCK(entry.mode) and not (entry.changed or entry.direct)
            if not (is_others and self._gateway):
                return None if entry.plain else entry.real
            path = entry.real
        elif self._gateway and not self._listeners.are_own(listeners.at_abstract_name(address[2:])):
            path = os.fsdecode(address[2:])
        else:
            return None
        return self._gateway.route_path(path, listeners.unix_type(call.thread, call.integer(0)))

    def _unix_address(self, path: str) -> bytes:
        if len(os.fsencode(path)) > _LONGEST_SOCKET_PATH and not path.startswith("\0"):
            scratch, (folder, name) = self._paths.overlay.scratch, os.path.split(path)
            if folder not in self._short_cuts:
                link = os.path.join(short_name(scratch), str(len(self._short_cuts)))
                os.symlink(folder, link)
                self._short_cuts[folder] = link
            path = os.path.join(self._short_cuts[folder], name)
        return struct.pack("H", socket.AF_UNIX) + os.fsencode(path)


def _address(call: Call, pointer: int, size: int) -> bytes:
    return call.read(pointer, min(size, _LONGEST_ADDRESS)) if pointer and size > 0 else b""


def _path_in(address: bytes) -> str:
    """Returns the path of a Unix socket in the file system, or "" for any other address."""
    is_unix = int.from_bytes(address[:2], "little") == socket.AF_UNIX
    return os.fsdecode(address[2:].partition(b"\0")[0]) if is_unix else ""


def _replace(call: Call, index: int, address: bytes) -> None:
    call.arguments[index : index + 2] = call.push(address), len(address)
