import gzip
import io
import json
from random import Random

import pytest
from tests.logs.tracebacks import SIZES, crash

from torchsleuth.findings import InputError
from torchsleuth.logs import follow, read_files

LOG = crash(SIZES, "/home/zo\u00eb/net.py:12:forward")


def innermost_path(tmp_path, data):
    (tmp_path / "log").write_bytes(data)
    (incident,) = read_files([tmp_path / "log"])
    return incident.frames[-1].path


@pytest.mark.parametrize(
    "data",
    [
        LOG.encode("cp1252"),
        LOG.encode("utf-16"),
        "\u8bad\u7ec3\u5f00\u59cb\n".encode("gbk") + LOG.encode(),
        b"\0" * 5000 + LOG.encode(),
        gzip.compress(b"step 1\n") + gzip.compress(LOG.encode()),
        gzip.compress(LOG.encode() + b"step 1\n" * 99)[:-9],
    ],
    ids=["legacy", "powershell", "mixed", "rotated", "two members", "unended"],
)
def test_names_survive_the_encoding(data, tmp_path):
    assert innermost_path(tmp_path, data) == "/home/zo\u00eb/net.py"


def test_saved_notebook(tmp_path):
    frames = ["\x1b[0;32mCell In[2], line 3\x1b[0m\n----> 3 step()\n", SIZES]
    outputs = [
        {"output_type": "stream", "text": ["epoch 1"]},
        {"output_type": "error", "ename": "RuntimeError", "evalue": "", "traceback": frames},
    ]
    notebook = {"cells": [{"cell_type": "code", "source": "step()", "outputs": outputs}]}
    assert innermost_path(tmp_path, json.dumps(notebook).encode()) == "Cell In[2]"


def test_each_rank_in_its_own_file(tmp_path):
    peer = crash("RuntimeError: Connection closed by peer [10.0.0.2]:80", "sync.py:4:mean")
    (tmp_path / "rank0.log").write_text(peer.rstrip())
    (tmp_path / "rank1.log").write_text(crash(SIZES))
    fallout, cause = read_files(sorted(tmp_path.iterdir()))
    assert (cause.rank, cause.follows, fallout.rank, fallout.follows) == (1, None, 0, cause.key)


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(LOG.encode()))))
    assert [incident.headline for incident in read_files(["-"])] == [SIZES]


def test_empty_file_is_healthy(tmp_path):
    (tmp_path / "log").touch()
    assert read_files([tmp_path / "log"]) == ()


@pytest.mark.parametrize(
    ("name", "data", "reason"),
    [
        ("missing.log", None, "no such file"),
        (".", None, "cannot be read"),
        ("model.pt", Random(0).randbytes(4000), "binary"),
        ("model.pt", b"PK\x03\x04\0\0\x08\x08" + b"\0" * 20 + b"archive/data.pkl", "binary"),
        ("zeros.bin", b"\0" * 100, "binary"),
        ("small.bin", b"\0\x01\x02\xff" * 50, "binary"),
        ("log.gz", b"\x1f\x8b" + b"not deflated" * 9, "damaged gzip"),
        ("run.ipynb", b'{"cells": [', "not a Jupyter notebook"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_gets_one_message(name, data, reason, tmp_path):
    if data is not None:
        (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=reason):
        read_files([tmp_path / name])


def test_follow_sees_appends_split_characters_and_truncation(tmp_path):
    file = tmp_path / "log"
    file.write_bytes(b"first caf\xc3")
    chunks = filter(None, follow(file))
    assert next(chunks) == "first caf"
    with file.open("ab") as appended:
        appended.write(b"\xa9\n")
    assert next(chunks) == "\u00e9\n"
    file.write_text("new\n")
    assert next(chunks) == "new\n"
