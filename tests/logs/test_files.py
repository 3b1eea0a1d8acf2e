import gzip
import io
import json
from random import Random

import pytest
from tests.logs.tracebacks import SIZES, crash

from torchsleuth.findings import InputError
from torchsleuth.logs import follow, read_files
from torchsleuth.logs.decoding import CHUNK_BYTES, decoder_for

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
        LOG.encode("utf-16-be"),
        LOG.encode("utf-8-sig"),
        b"step 1\n" * (CHUNK_BYTES // 6) + LOG.encode("cp1252"),
        b"\n" * (CHUNK_BYTES - LOG.index("\u00eb") - 1) + LOG.encode(),
        ("step 1\n" * (CHUNK_BYTES // 12) + LOG).encode("utf-16"),
        LOG.encode() + "\u2588".encode()[:2],
        "\u2588\u2588| 5/9\n".encode()[1:] + LOG.encode(),
        b"\0" * 5000 + LOG.encode(),
        gzip.compress(b"step 1\n") + gzip.compress(LOG.encode()),
        gzip.compress(LOG.encode() + b"step 1\n" * 99)[:-9],
    ],
    ids=[
        *("legacy", "powershell", "no mark", "marked", "late legacy", "split letter"),
        *("long powershell", "cut short", "tail", "rotated", "two members", "unended"),
    ],
)
def test_names_survive_the_encoding(data, tmp_path):
    assert innermost_path(tmp_path, data) == "/home/zo\u00eb/net.py"


FOLDERS = {
    "cp932": "田中 佐藤 鈴木 表 機械学習",
    "gbk": "张伟 管理员 毕业设计",
    "cp949": "김민수 바탕화면",
    "cp950": "許功蓋 專案",
    "cp1251": "Пользователь диплом",
    "cp866": "Пользователь УФЛ",
    "cp1250": "Michał Dvořák",
    "cp1252": "José «été»",
    "cp1253": "Νίκος",
}


@pytest.mark.parametrize("encoding", FOLDERS)
def test_no_code_page_loses_the_place(encoding, tmp_path):
    for folder in FOLDERS[encoding].split():
        log = crash(SIZES, f"C:\\Users\\{folder}\\net.py:12:forward").replace("\n", "\r\n")
        for data in (log.encode(encoding), f"{folder}\n".encode() + log.encode(encoding)):
            assert innermost_path(tmp_path, data).endswith("\\net.py"), folder


def test_a_log_with_enough_japanese_keeps_its_names(tmp_path):
    path = "C:\\Users\\田中\\学習.py"
    log = "データを読み込んでいます。学習を開始します。\n" * 3 + crash(SIZES, f"{path}:12:forward")
    assert innermost_path(tmp_path, log.encode("cp932")) == path


def test_a_torn_character_garbles_nothing_else(tmp_path):
    path = "/home/田中/学習.py"
    bar = ("50%|" + "█" * 10).encode()
    log = bar[:-1] + b"\n" + crash(SIZES, f"{path}:12:forward").encode()
    assert innermost_path(tmp_path, log) == path


@pytest.mark.parametrize("folder", ["O\u2019Brien", "\u201cold\u201d runs", "copy\uff082\uff09"])
def test_a_folder_keeps_its_typography(folder, tmp_path):
    log = crash(SIZES, f"/home/{folder}/net.py:12:forward")
    assert innermost_path(tmp_path, log.encode()) == f"/home/{folder}/net.py"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le"])
def test_a_tail_is_read_as_its_head_says(encoding):
    data = (LOG * 3).encode(encoding)
    assert decoder_for(data[:256]).decode(data[len(data) // 6 * 2 :]).endswith(LOG)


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
    file.write_text("a longer one, written over it\n")
    assert next(chunks) == "a longer one, written over it\n"
    with file.open("a") as appended:
        appended.write("last words\n")
    file.rename(tmp_path / "log.1")
    file.write_text("rotated\n")
    assert (next(chunks), next(chunks)) == ("last words\n", "rotated\n")
