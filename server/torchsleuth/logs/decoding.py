"""From a log's bytes to its text: gzip, encodings, and the outputs of a saved notebook."""

from __future__ import annotations

import codecs
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from torchsleuth.findings import InputError

CHUNK_BYTES = 2**20  # With less, the allocator gives memory back and asks again for every block.
_LARGEST_NOTEBOOK = 256 * 2**20
_NOT_IN_TEXT = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f]")
_NOTEBOOK = re.compile(
    r'\s*\{\s*"(?:cells|metadata|nbformat)"\s*:.{0,100000}?"cell_type"', re.DOTALL
)
_LEGACY = "torchsleuth.legacy"


def _as_legacy_code_page(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(_LEGACY, _as_legacy_code_page)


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
    decoder = decoder_for(head)
    text = decoder.decode(head).removeprefix("\ufeff")
    if _is_binary(head, text):
        raise InputError(f"{name}: a binary file, not a log")
    yield text
    yield from map(decoder.decode, chunks)
    yield decoder.decode(b"", final=True)


def decoder_for(head: bytes) -> codecs.IncrementalDecoder:
    """For any part of the file that starts with `head`."""
    encoding = _encoding(head)
    return codecs.getincrementaldecoder(encoding)(_LEGACY if encoding == "utf-8-sig" else "replace")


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


def _encoding(head: bytes) -> str:
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16-le" if head.startswith(codecs.BOM_UTF16_LE) else "utf-16-be"
    if b" \0" in head or b"\n\0" in head:  # UTF-16 with no mark has a zero in every ASCII pair.
        even, odd = head[::2].count(0), head[1::2].count(0)
        if abs(even - odd) > len(head) / 10:
            return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8-sig"


def _is_binary(head: bytes, text: str) -> bool:
    # Runs of zeros are what a log rotation or a crashed file server leaves in a real log.
    sample = text.replace("\0", "")[:8192]
    if head and not sample:
        return len(head) < CHUNK_BYTES and b"\0" in head
    return len(_NOT_IN_TEXT.findall(sample)) > len(sample) / 50


def _notebook_outputs(texts: Iterable[str], name: str) -> list[str]:
    parts, size = [], 0
    for text in texts:
        parts.append(text)
        size += len(text)
        if size > _LARGEST_NOTEBOOK:
            raise InputError(f"{name}: larger than the limit of {_LARGEST_NOTEBOOK // 2**20} MB")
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
