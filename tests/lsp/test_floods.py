"""More output than the reader can take at once."""

import tempfile

import pytest
from tests.lsp.editor import started_editor
from tests.lsp.projects import LOOKUP, lookup_crash

from torchsleuth.lsp.runs import backlog
from torchsleuth.lsp.runs.backlog import MAX_HELD_CHARACTERS, Backlog

MEGABYTE = "step 1 loss 0.25 accuracy 0.75\n" * 34_000


def drained(waiting):
    parts = []
    while waiting:
        parts.append(waiting.take())
    return "".join(parts)


def test_a_backlog_gives_back_everything_in_order():
    waiting, texts = Backlog(), [f"{number} \u00e9\ud83d" * 200_000 for number in range(12)]
    for text in texts[:8]:
        waiting.write(text)
    first = waiting.take()
    waiting.write("".join(texts[8:]))
    assert first + drained(waiting) == "".join(texts)
    assert not waiting.has_lost_text


@pytest.mark.parametrize("trouble", ["no folder", "full"])
def test_a_backlog_that_cannot_spill_keeps_the_newest_and_says_so(trouble, monkeypatch, tmp_path):
    if trouble == "full":
        monkeypatch.setattr(backlog, "MAX_SPILLED_BYTES", 0)
    else:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    waiting = Backlog()
    waiting.write(MEGABYTE * 8 + "the end")
    kept = drained(waiting)
    assert waiting.has_lost_text and kept.endswith("the end")
    assert MAX_HELD_CHARACTERS / 2 < len(kept) < MAX_HELD_CHARACTERS + 10


async def test_a_traceback_before_a_flood_outlives_a_stalled_reader(write_project):
    root = write_project(LOOKUP)
    async with started_editor(root) as editor:
        run_id = editor.start_run(root)
        editor.print(run_id, "starting\n")
        [reader] = await editor.until(lambda: editor.workers("reading"))
        reader.suspend()
        for text in [MEGABYTE * 5] * 2 + [lookup_crash(root)] + [MEGABYTE * 5] * 2:
            editor.print(run_id, text)
        editor.end_run(run_id, 1)
        await editor.execute("listRuns")
        reader.resume()
        await editor.until(lambda: (editor.run(run_id) or {}).get("state") == "ended")
        assert len(editor.run(run_id)["causes"]) == 1


@pytest.mark.asyncio(loop_scope="session")
async def test_a_log_file_in_utf_16_is_read_whole_however_fast_it_grows(editor, open_folder):
    root = open_folder(LOOKUP)
    with (root / "nohup.out").open("w", encoding="utf-16") as log:
        print(lookup_crash(root), file=log, flush=True)
        await editor.until(lambda: editor.runs)
        log.write(lookup_crash(root, "OSError: no disk").replace("line 6", "line 5") + MEGABYTE * 3)
    await editor.until(lambda: len(editor.runs[0]["causes"]) == 2)


@pytest.mark.asyncio(loop_scope="session")
async def test_a_limit_that_the_output_passes_is_logged(editor, open_folder):
    root = open_folder(LOOKUP)
    run_id = editor.start_run(root)
    editor.print(run_id, "x" * 600_000 + "\n" + lookup_crash(root))
    editor.end_run(run_id, 1)
    await editor.until(lambda: editor.run(run_id))
    logged = editor.client.log_messages
    await editor.until(lambda: any("was read in pieces" in note.message for note in logged))
