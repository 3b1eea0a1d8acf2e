"""From a log's bytes to its text: gzip, encodings, and the outputs of a saved notebook."""

from __future__ import annotations

import codecs
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from charset_normalizer import from_bytes

from torchsleuth.findings import InputError
from torchsleuth.findings.phrases import size_text

CHUNK_BYTES = 2**20  # With less, the allocator gives memory back and asks again for every block.
_LARGEST_NOTEBOOK = 256 * 2**20
_INTACT_PER_TORN = 10
_NOT_IN_TEXT = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_NOTEBOOK = re.compile(
    r'\s*\{\s*"(?:cells|metadata|nbformat)"\s*:.{0,100000}?"cell_type"', re.DOTALL
)
# Unicode, and the code pages that Windows writes redirected output in.
_ENCODINGS = [
    *("ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"),
    *(f"cp{page}" for page in (*range(1250, 1259), 866, 932, 949, 950)),
    "gb18030",
]


class LogDecoder(codecs.IncrementalDecoder):
    """Detects each block's encoding until it is certain, since most logs begin in ASCII."""

    def __init__(self) -> None:
        super().__init__()
        self._decoder = codecs.getincrementaldecoder("utf_8")("replace")
        self._is_settled = False

    def decode(self, input: Any, final: bool = False) -> str:
        if input and not self._is_settled:
            input = self._decoder.getstate()[0] + input
            sample = _whole_characters(input)
            match = from_bytes(sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
            encoding = match.encoding if match and match.encoding != "ascii" else "utf_8"
            self._decoder = codecs.getincrementaldecoder(encoding)("replace")
            self._is_settled = bool(sample and match and (match.bom or match.encoding == "utf_8"))
        # Zeros are what a log rotation or a crashed file server leaves in a real log.
        return self._decoder.decode(input, final).replace("\0", "")


def decoder_for(head: bytes) -> codecs.IncrementalDecoder:
    """Returns a decoder for any part of the file that starts with `head`."""
    decoder = LogDecoder()
    decoder.decode(_whole_characters(head))
    return decoder


def _whole_characters(data: bytes) -> bytes:
    """Returns the data without partial characters, which would mislead the detection.

    A block may begin or end inside a character. Ranks that write at once also split a few, and
    their UTF-8 would then be taken for a code page.
    """
    intact = data.decode("utf_8", "ignore").encode()
    if len(intact) - len(intact.decode("ascii", "ignore")) > _INTACT_PER_TORN * (
        len(data) - len(intact)
    ):
        return intact
    start, end = 0, len(data) // 2 * 2
    while end and data[end - 1] > 0x7F:
        end -= 2
    is_cut = end and 0x80 <= data[0] < 0xC0  # No byte-order mark begins like that.
    while is_cut and start < end and data[start] > 0x7F:
        start += 2
    return data[start:end]


def unpacked(chunks: Iterator[bytes], name: str) -> Iterator[str]:
    head = next(chunks, b"")
    chunks = chain([head], chunks)
    texts = decoded(_gunzipped(chunks, name) if head.startswith(b"\x1f\x8b") else chunks, name)
    beginning = next(texts, "")
    if name.endswith(".ipynb") or _NOTEBOOK.match(beginning):
        yield from _notebook_outputs(chain([beginning], texts), name)
    else:
        yield from chain([beginning], texts)


def decoded(chunks: Iterator[bytes], name: str) -> Iterator[str]:
    head = next(filter(None, chunks), b"")
    decoder = LogDecoder()
    text = decoder.decode(head).removeprefix("\ufeff")
    if _is_binary(head, text):
        raise InputError(f"{name}: a binary file, not a log")
    yield text
    yield from map(decoder.decode, chunks)
    yield decoder.decode(b"", final=True)


def _gunzipped(chunks: Iterable[bytes], name: str) -> Iterator[bytes]:
    """Unlike `gzip.open`, this also reads a file that a killed job left unended."""
    member = zlib.decompressobj(wbits=31)
    try:
        for data in chunks:
            while data := data.lstrip(b"\0") if member.eof else data:
                if member.eof:
                    member = zlib.decompressobj(wbits=31)
                yield member.decompress(data, CHUNK_BYTES)
                data = member.unused_data if member.eof else member.unconsumed_tail
        yield member.flush()
    except zlib.error as error:
        raise InputError(f"{name}: a damaged gzip file: {error}") from error


def _is_binary(head: bytes, text: str) -> bool:
    sample = text[:8192]
    if head and not sample:
        return len(head) < CHUNK_BYTES and b"\0" in head
    return len(_NOT_IN_TEXT.findall(sample)) > len(sample) / 50


def _notebook_outputs(texts: Iterable[str], name: str) -> list[str]:
    parts, size = [], 0
    for text in texts:
        parts.append(text)
        size += len(text)
        if size > _LARGEST_NOTEBOOK:
            raise InputError(f"{name}: larger than the limit of {size_text(_LARGEST_NOTEBOOK)}")
    try:
        cells = json.loads("".join(parts))["cells"]
        return [_output_text(output) for cell in cells for output in cell.get("outputs", ())]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{name}: not a Jupyter notebook of format 4") from error


def _output_text(output: dict[str, Any]) -> str:
    if output.get("output_type") == "error":
        lines = output.get("traceback") or [f"{output['ename']}: {output['evalue']}"]
        return "\n" + "\n".join(lines) + "\n"
    if "text" in output:
        return "".join(output["text"])
    return "".join(output.get("data", {}).get("text/plain", "")) + "\n"
