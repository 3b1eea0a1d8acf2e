"""Fuzzes parsing, the interpreter, every rule and every fix. Run it with `scripts/fuzz source`.

An input is a project: its files' paths and texts, joined by NUL characters. Arguments go to
libFuzzer, so the path of a saved crash runs that input alone.
"""

import os
import random
import sys
from contextlib import suppress
from itertools import chain

import atheris

with atheris.instrument_imports(include=["torchsleuth", "torchsleuth_rules"]):
    from tests.fuzz.examining import examine
    from tests.fuzz.splicing import Splicer
    from tests.source.corpus import all_programs
    from tests.support.samples import CHECKOUT

PROGRAMS = all_programs()
SPLICER = Splicer(
    text for files in PROGRAMS for path, text in files.items() if path.endswith(".py")
)
CORPUS = CHECKOUT / ".tools/fuzz/source"  # It keeps what earlier runs found worth going on from.
_SHARE_OF_BYTE_CHANGES = 0.1


def packed(files):
    return "\0".join(chain.from_iterable(files.items())).encode()


def unpacked(data):
    parts = data.decode("utf-8", "replace").split("\0")
    return dict(zip(parts[::2], parts[1::2], strict=False))


def mutate(data, most_bytes, seed):
    chance = random.Random(seed)
    files = unpacked(data) or dict(chance.choice(PROGRAMS))
    path = chance.choice(list(files))
    if path.endswith(".py") and chance.random() > _SHARE_OF_BYTE_CHANGES:
        with suppress(SyntaxError, ValueError, RecursionError):
            return packed(files | {path: SPLICER.mutate(files[path], chance)})[:most_bytes]
    text = atheris.Mutate(files[path].encode(), most_bytes).replace(b"\0", b"")
    return packed(files | {path: text.decode("utf-8", "replace")})[:most_bytes]


def run_one(data):
    examine(unpacked(data))


def main():
    arguments = [sys.argv[0], "-max_len=20000", "-timeout=20", *sys.argv[1:]]
    if not any(map(os.path.isfile, sys.argv[1:])):
        CORPUS.mkdir(parents=True, exist_ok=True)
        for number, files in enumerate(PROGRAMS):
            (CORPUS / f"seed-{number}").write_bytes(packed(files))
        arguments.append(str(CORPUS))
    # libFuzzer's own crossover would cut through the separators.
    atheris.Setup([*arguments, "-cross_over=0"], run_one, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
