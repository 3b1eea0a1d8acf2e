"""Model-labelled logs of every shape, as they are and after seeded damage."""

import gzip
import json
from pathlib import Path
from random import Random

import pytest
from tests.fuzz.explaining import explain_bytes
from tests.logs import damage

from torchsleuth.logs import LogReader, read_files, read_text

SAMPLES = Path(__file__).with_name("samples")
LABELS = json.loads((SAMPLES / "expected.json").read_text())
TEXTS = {name: (SAMPLES / name).read_bytes().decode() for name in LABELS}

PYTEST, WRAPPED, FAULTHANDLER, LONE_MESSAGE = (f"log-0{n}.log" for n in (26, 32, 29, 14))
IPYTHON_7, LATE_KERNEL_LINES = "log-039.log", "log-023.log"
# Each damage, and the samples whose diagnosis is known not to survive it every time.
DAMAGES = {
    damage.prefixed: set(),
    damage.coloured: set(),
    damage.hard_wrapped: {PYTEST, WRAPPED},
    damage.word_wrapped: {
        PYTEST,
        WRAPPED,
        FAULTHANDLER,
        LONE_MESSAGE,
        IPYTHON_7,
        LATE_KERNEL_LINES,
    },
    damage.flattened: {PYTEST, WRAPPED},
    damage.partly_flattened: {PYTEST, WRAPPED},
    damage.markdown_eaten: {WRAPPED},
    damage.double_spaced: set(),
    damage.escaped: {PYTEST, LONE_MESSAGE},
    damage.retyped: set(),
    damage.with_other_line_ends: set(),
    damage.buried: set(),
}


def fits(causes, label):
    if label["kinds"] is None:
        return causes == []
    rule, _, place = causes[0].partition(" ") if causes else ("", "", "")
    frame = label["frame"]
    return rule in label["kinds"] and (not frame or place == f"{frame['file']}:{frame['line']}")


@pytest.mark.parametrize("name", LABELS)
def test_sample_has_one_cause_of_its_kind_and_place(name, diagnose):
    found = diagnose(TEXTS[name])
    assert fits(found, LABELS[name]), found
    assert all(line.startswith(("then ", "swallowed-step-error")) for line in found[1:])


@pytest.mark.parametrize("spoil", DAMAGES, ids=lambda spoil: spoil.__name__)
def test_damage_does_not_change_the_diagnosis(spoil, diagnose):
    missed = {
        name
        for name, text in TEXTS.items()
        for seed in range(3)
        if not fits(diagnose(spoil(text, Random(f"{name}{seed}"))), LABELS[name])
    }
    assert missed <= DAMAGES[spoil]


def test_chunks_may_split_anywhere_and_asking_changes_nothing():
    random = Random(0)
    for sample in TEXTS.values():
        text, reader, start = damage.buried(sample, random) + sample, LogReader(), 0
        while start < len(text):
            end = start + random.choice((1, 2, 7, 90, 4000))
            reader.feed(text[start:end])
            start = end
            if random.random() < 0.1:
                reader.incidents()
        reader.finish()
        assert reader.incidents() == read_text(text)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_encoding_does_not_change_the_diagnosis(encoding, pack, tmp_path, diagnose):
    file = tmp_path / "train.log"
    for name, text in TEXTS.items():
        file.write_bytes(pack(text.encode(encoding, errors="replace")))
        assert fits(diagnose(read_files([file])), LABELS[name]), name


def test_no_mixture_of_logs_crashes_the_reader():
    random = Random(1)
    texts = list(TEXTS.values())
    for _ in range(400):
        parts = []
        for text in random.choices(texts, k=5):
            start = random.randrange(len(text))
            parts.append(text[start : start + random.randrange(900)])
            parts.append(chr(random.choice((0, 10, 13, 27, 34, 92, 0x2502, 0x2771, 0xD800))))
        text = random.choice(list(DAMAGES)[:-1])("".join(parts), random)
        incidents = read_text(text, is_known=bool)
        causes = {incident.key for incident in incidents if incident.follows is None}
        assert len({incident.key for incident in incidents}) == len(incidents)
        assert all(incident.follows in {None, *causes} for incident in incidents)


def test_any_beginning_of_a_log_is_explained_without_a_crash():
    random = Random(2)
    for text in TEXTS.values():
        data = text.encode()
        explain_bytes(data[: random.randrange(len(data))])
