"""Talking to the editor, without a server process."""

import asyncio
from types import SimpleNamespace

from torchsleuth.lsp.client import Client


async def test_an_internal_error_is_told_and_stays_out_of_the_protocols_stream(capsys):
    async def fail():
        raise KeyError("lost")

    told = []
    protocol = SimpleNamespace(notify=lambda method, params: told.append(params.message))
    await asyncio.wait([Client(SimpleNamespace(protocol=protocol)).in_background(fail())])
    printed = capsys.readouterr()
    assert (printed.out, "KeyError: 'lost'" in printed.err) == ("", True)
    assert told == ["torchsleuth hit an internal error: KeyError('lost')"]
