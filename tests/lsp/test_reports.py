"""An open report follows its run."""

import pytest
from tests.lsp.projects import GRADES, grades_crash

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def page_with(editor, text):
    await editor.until(lambda: text in editor.latest.get("reportChanged", {}).get("html", ""))
    return editor.latest["reportChanged"]


async def test_only_its_own_command_and_a_run_that_ends_well_close_a_report(editor, open_folder):
    root = open_folder(GRADES)
    data = root / "data.py"
    await editor.open(data)
    first = await editor.crash(root, grades_crash(root))
    await editor.execute("showReport")
    editor.end_run(editor.start_run(root, "python plot.py"), 0)
    editor.end_run(editor.start_run(root), 130)
    await editor.edit(data, "import torch", "import os\nimport torch")
    page = await page_with(editor, "Out of date")
    assert page["runId"] == first["runId"] and 'data-path="data.py" data-line="7"' in page["html"]
    assert "Out of date" in (await editor.execute("markdownReport"))["markdown"]

    editor.end_run(editor.start_run(root), 0)
    assert "out of range" not in (await page_with(editor, "The failure is gone"))["html"]
    again = await editor.crash(root, grades_crash(root))
    assert (await page_with(editor, "out of range"))["runId"] == again["runId"]

    await editor.execute("closeReport")
    await editor.execute("dismiss")
    dismissed = await editor.execute("htmlReport", runId=again["runId"])
    assert "Dismissed" in dismissed["html"]
    assert "out of range" in editor.latest["reportChanged"]["html"]
