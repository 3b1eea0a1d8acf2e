"""What must hold for any source, however odd."""

import re

from tests.source.corpus import check_everything, in_memory

from torchsleuth.engine.engine import Engine
from torchsleuth.engine.fixing import fixed_contents
from torchsleuth.reports.terminal import terminal_text
from torchsleuth.source.parsing import parses_as_it_is

# The interpreter and the engine contain their crashes, and report them as other problems.
_REFUSAL = re.compile(r"syntax error|too much work|holds characters|.*\bthe limit of")


def examine(files):
    """Checks, prints, describes and fixes a program. Raises if any of that goes wrong."""
    engine, project = Engine(), in_memory(files)
    report = check_everything(project, engine)
    crashes = [str(problem) for problem in report.problems if not _REFUSAL.match(problem.message)]
    assert not crashes, crashes
    terminal_text(report, project)
    for path in project.paths:
        assert all(binding.description for binding in engine.facts(project).bindings(path))
    for finding in report.findings:
        for fix in finding.fixes:
            for path, text in fixed_contents(fix.edits, project).items():
                if path.endswith(".py") and parses_as_it_is(files[path]):
                    assert parses_as_it_is(text), f"{finding.rule}: `{fix.title}` breaks parsing"
    return report
