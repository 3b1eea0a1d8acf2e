"""Sends Python's connections and datagrams to the gateway, where no tracer does."""

from __future__ import annotations

import _socket
import contextlib
import functools
import os
import sys
from typing import Any

from ..interception import Patches, after_import
from .gateway import Gateway, is_local
from .ownership import claim, is_claimed

_INTERNET = (_socket.AF_INET, _socket.AF_INET6)


def reroute(scratch: str, gateway: Gateway) -> None:
    routed = functools.partial(_routed, scratch, gateway)

    def bind(original: Any, sock: Any, *args: Any) -> None:
        original(sock, *args)
        claim(scratch, "address", _name(sock, sock.getsockname()))

    def send(position: int, original: Any, sock: Any, *args: Any) -> Any:
        """Reroutes the address, which is the last argument if there are more than `position`."""
        if len(args) > position and args[-1] is not None:
            args = (*args[:-1], routed(sock, args[-1]))
        return original(sock, *args)

    def connect_quietly(original: Any, sock: Any, address: Any) -> Any:
        try:
            return original(sock, routed(sock, address))
        except ConnectionError as error:
            return error.errno

    def connect_later(original: Any, loop: Any, sock: Any, address: Any) -> Any:
        return original(loop, sock, routed(sock, address))

    def adjust(socket: Any) -> None:
        for name in ("bind", "listen"):
            patches.wrap(socket.socket, name, bind)
        for name, position in (("connect", 0), ("sendto", 1), ("sendmsg", 3)):
            patches.wrap(socket.socket, name, functools.partial(send, position))
        patches.wrap(socket.socket, "connect_ex", connect_quietly)

    patches = Patches()
    after_import("socket", adjust)
    # The event loop of Windows connects without the socket's own method.
    after_import(
        "asyncio.proactor_events",
        lambda events: patches.wrap(events.BaseProactorEventLoop, "sock_connect", connect_later),
    )


def _routed(scratch: str, gateway: Gateway, sock: Any, address: Any) -> Any:
    if is_claimed(scratch, "address", _name(sock, address)) or _is_for_debugger():
        return address
    if sock.family == getattr(_socket, "AF_UNIX", None):
        path = os.fsdecode(address)
        is_there = path.startswith("\0") or os.path.exists(path)
        return gateway.route_path(path, int(sock.type)) if is_there else address
    if sock.family not in _INTERNET:
        return address
    found = _socket.getaddrinfo(address[0] or None, address[1], sock.family, sock.type)[0][4]
    if sock.type == _socket.SOCK_STREAM and is_local(str(found[0])):
        # Passes on a real refusal, which programs use to find a free port or await a server.
        with contextlib.closing(_socket.socket(sock.family)) as probe:
            probe.connect(found)
    return gateway.route(str(found[0]), address[1])


def _name(sock: Any, address: Any) -> object:
    if sock.family not in _INTERNET:
        return address if isinstance(address, tuple) else os.fsdecode(address)
    host = _socket.getaddrinfo(address[0] or None, None, sock.family)[0][4][0]
    return (int(sock.type), address[1]) if is_local(str(host)) else None


def _is_for_debugger() -> bool:
    """Whether debugpy is calling. Its adapter runs outside the replay, and has claimed no port."""
    frame: Any = sys._getframe()
    while frame and not frame.f_code.co_filename.endswith("pydevd_comm.py"):
        frame = frame.f_back
    return frame is not None
