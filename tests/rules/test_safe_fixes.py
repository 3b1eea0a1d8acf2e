"""Programs that tempt each safe fix, run before and after `check --fix`, with a flag and without.

A case in safe_fixes.txt starts with `=== name safety`: that of the first fix on offer, or `none`.
`other` is the flag. A run that ended well must end the same way, and the run without the flag
must print what `# prints:` says once a safe fix is in. `--- path` starts another file.
"""

import re
import sys
from pathlib import Path

import pytest
from tests.support.analysis import check
from tests.support.command import torchsleuth

PRELUDE = """\
import os
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(0)
other = os.environ.get("OTHER", "") == "yes"
"""
WITH_FLAG = 'import os, runpy\nos.environ["OTHER"] = "yes"\nrunpy.run_path("train.py")\n'
TEXT = Path(__file__).with_name("safe_fixes.txt").read_text()
CASES = [
    pytest.param(safety, body, id=name)
    for name, safety, body in re.findall(r"^=== (\S+) (\w+)\n(.*?)(?=^===|\Z)", TEXT, re.M | re.S)
]


@pytest.mark.parametrize(("safety", "body"), CASES)
def test_a_safe_fix_keeps_the_meaning(safety, body, write_project, programs):
    parts = ["train.py", *re.split(r"^--- (.+)\n", PRELUDE + body, flags=re.M)]
    root = write_project(dict(zip(parts[::2], parts[1::2], strict=True)))
    offered = [fix.safety for finding in check(root) for fix in finding.fixes[:1]]
    assert set(offered) == {safety} - {"none"}

    def runs():
        (root / "flagged").write_text(WITH_FLAG)
        scripts = ["train.py", *["flagged"] * ("other" in body)]
        return [programs.run(root / name, simulated_cuda="cuda" in body) for name in scripts]

    if safety != "safe":
        return
    before = runs()
    torchsleuth(root, "check", "--fix", f"--python={sys.executable}")
    after = runs()
    assert after[0].log.splitlines()[-1:] == re.findall(r"# prints: (.*)", body)
    for old, new in zip(before, after, strict=True):
        assert old.error or (new.error, new.log.splitlines()[-1:]) == (
            None,
            old.log.splitlines()[-1:],
        )
