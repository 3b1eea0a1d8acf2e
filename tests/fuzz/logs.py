"""Fuzzes the log reader, the rules' diagnoses and the reports. Run it with `scripts/fuzz logs`.

An input is a log file. Arguments go to libFuzzer, so the path of a saved crash runs that alone.
"""

import os
import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["torchsleuth", "torchsleuth_rules"]):
    from tests.fuzz.explaining import explain_bytes
    from tests.logs import damage
    from tests.logs.test_layouts import LAYOUTS
    from tests.logs.test_samples import DAMAGES, TEXTS
    from tests.logs.test_skimming import NOTICES

    from torchsleuth.engine.registry import installed_rules

    installed_rules()

SEEDS = [*TEXTS.values(), *LAYOUTS.values(), *NOTICES]
LINES = sorted({line for seed in SEEDS for line in damage.lines_of(seed)})
SPOILERS = [spoil for spoil in DAMAGES if spoil is not damage.buried]
ODD_NUMBERS = ("0", "-1", "9" * 30, "9" * 4400, "1.5", "\u00b2", "\u0663", "")


def spliced(text, random):
    lines = text.split("\n")
    at = random.randrange(len(lines))
    lines[at : at + random.randrange(3)] = random.choices(LINES, k=random.randrange(3))
    return "\n".join(lines)


def renumbered(text, random):
    digits = [index for index, character in enumerate(text) if character.isdigit()]
    at = random.choice(digits or [0])
    return text[:at] + random.choice(ODD_NUMBERS) + text[at + 1 :]


def relocated(text, random):
    """Its frames then point into the project that it is explained with."""
    name = random.choice(("train.py", "data.py", "model.py"))
    return text.replace('.py"', f'/{name}"', random.randrange(1, 4))


def mutate(data, max_size, seed):
    """Changes to single bytes seldom make another log, so most changes are to lines."""
    random = Random(seed)
    if random.random() < 0.4:
        return atheris.Mutate(data, max_size)
    change = random.choice((spliced, spliced, renumbered, relocated, random.choice(SPOILERS)))
    return change(data.decode(errors="replace"), random).encode()[:max_size]


def main():
    with tempfile.TemporaryDirectory() as corpus:
        for number, text in enumerate(SEEDS):
            Path(corpus, str(number)).write_bytes(text.encode())
        has_inputs = any(map(os.path.exists, sys.argv[1:]))
        words = [sys.argv[0], "-max_len=8000", "-timeout=20", *sys.argv[1:]]
        atheris.Setup(
            words if has_inputs else [*words, corpus], explain_bytes, custom_mutator=mutate
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
