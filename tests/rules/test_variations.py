"""Each rule's fault in many styles of project, through check, fix and explain.

variations/ has one file for each rule, laid out like the rules' own modules.
A case starts with `=== name rule witness`. The witness is `source`, `log` when only
a run shows the fault, `silent` when only the source does, or `none` for a correct look-alike.
Its files follow, each under `--- path`.
`# blame` marks the lines that a finding may name, and `; fixed: text` gives that
line as the repaired twin has it. `--- blame` lists such lines for files that have no comments,
`--- no-fix` says that the offered fix only brings the error into the open, and `--- cuda` that
the program runs on simulated CUDA. With `--- runner-up`, the line need only be a suspect.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import pytest
from tests.support.analysis import apply_fix, check, explain, places

MARK = re.compile(r"^( *)(.*?)  # blame(?:; fixed: (.*))?$", re.MULTILINE)
KERNELS = {
    "bce-input-range": "{operand}_val >= zero && {operand}_val <= one",
    "class-target-range": "t >= 0 && t < n_classes",
    "ignore-index-mismatch": "t >= 0 && t < n_classes",
    "embedding-index-range": "srcIndex < srcSelectDimSize",
    "index-out-of-range": 'idx_dim >= 0 && idx_dim < index_size && "index out of bounds"',
}
RAISES_AT_BACKWARD = """
import runpy, torch

def backward(*args, **kwargs):
    raise RuntimeError("CUDA error: device-side assert triggered")

torch.autograd.backward = backward
runpy.run_path("train.py", run_name="__main__")
"""


@dataclass(frozen=True)
class Case:
    name: str
    rule: str
    witness: str
    sections: dict

    def files(self, *, fixed=False):
        def line(mark):
            return mark[1] + ((fixed and mark[3]) or mark[2])

        return {path: MARK.sub(line, text) for path, text in self.sections.items() if "." in path}

    def run(self, root, programs):
        return programs.run(root / "train.py", simulated_cuda="cuda" in self.sections)

    def is_blamed_by(self, finding, rule=None):
        others = finding.related[:3] if "runner-up" in self.sections else ()
        named = [finding.location, *(other.location for other in others)]
        return any(f"{rule or finding.rule} {place}" in self.expected for place in named)

    @property
    def has_twin(self):
        return self.files() != self.files(fixed=True)

    @property
    def trains(self):
        return any(re.search(r"backward\(|\.(fit|train)\(", text) for text in self.files().values())

    @property
    def expected(self):
        marked = [
            f"{path}:{number}"
            for path, text in self.sections.items()
            for number, line in enumerate(text.splitlines(), 1)
            if MARK.match(line)
        ]
        return {f"{self.rule} {place}" for place in marked + self.sections.get("blame", "").split()}


def read_cases():
    for file in sorted(Path(__file__).with_name("variations").glob("*/*.txt")):
        for text in re.split(r"^=== ", file.read_text(), flags=re.MULTILINE)[1:]:
            heading, *parts = re.split(r"^--- (.*)\n", text, flags=re.MULTILINE)
            yield Case(*heading.split(), dict(zip(parts[::2], parts[1::2], strict=True)))


CASES = list(read_cases())
FAILURES = {}


def cases(wanted):
    return pytest.mark.parametrize("case", [*filter(wanted, CASES)], ids=lambda case: case.name)


def failure_of(case, root, programs):
    key = (case.name, case.rule)
    if key not in FAILURES:
        FAILURES[key] = case.run(root, programs)
    return FAILURES[key]


def own_findings(case, root):
    return [finding for finding in check(root) if finding.rule == case.rule]


@cases(lambda case: case.witness in ("source", "silent"))
def test_check_blames_the_line_and_its_first_fix_repairs_it(case, write_project, programs):
    root = write_project(case.files())
    found = own_findings(case, root)
    assert found, places(check(root))
    assert all(map(case.is_blamed_by, found)), places(found)
    if found[0].fixes and "no-fix" not in case.sections:
        apply_fix(found[0].fixes[0], root)
        assert places(own_findings(case, root)) == []
        repaired = case.run(root, programs)
        assert repaired.error is None, repaired.log


@cases(lambda case: case.witness in ("source", "log"))
def test_explain_blames_the_line(case, write_project, programs):
    root = write_project(case.files())
    failed = failure_of(case, root, programs)
    assert failed.error
    first = explain(failed.log, root)[0]
    assert case.is_blamed_by(first), (places([first]), failed.error)


def late_traceback(case, write_project, programs):
    """What CUDA would print: the twin runs as far as its first backward pass, which raises."""
    root = write_project({**case.files(fixed=True), "late.py": RAISES_AT_BACKWARD})
    lines = programs.run(root / "late.py").log.splitlines(keepends=True)
    (root / "late.py").unlink()
    ours = [n for n, line in enumerate(lines) if "late.py" in line]
    return "".join(line for n, line in enumerate(lines) if not {n, n - 1} & set(ours))


@cases(lambda case: case.rule in KERNELS and case.has_twin and case.trains)
def test_a_late_cuda_assert_is_walked_back(case, write_project, programs):
    traceback = late_traceback(case, write_project, programs)
    root = write_project(case.files())
    operand = (
        "target" if "all elements of target" in failure_of(case, root, programs).error else "input"
    )
    scatters = "Class values must" in failure_of(case, root, programs).error
    assertion = KERNELS["index-out-of-range" if scatters else case.rule].format(operand=operand)
    log = f"Kernel.cu:1: block: [0,0,0], thread: [3,0,0] Assertion `{assertion}` failed.\n"
    first = explain(log + traceback, root)[0]
    # The kernel's line does not tell padding from any other bad label.
    rule = case.rule if first.rule == "class-target-range" and case.witness == "log" else first.rule
    assert case.is_blamed_by(first, rule), places([first])


@cases(lambda case: case.witness == "none")
def test_a_correct_look_alike_runs_and_is_left_alone(case, write_project, programs):
    root = write_project(case.files())
    assert places(own_findings(case, root)) == []
    result = case.run(root, programs)
    assert result.error is None, result.log


@cases(lambda case: case.has_twin)
def test_the_repaired_twin_is_left_alone(case, write_project):
    found = check(write_project(case.files(fixed=True)))
    assert places(f for f in found if f.severity != "hint" or f.rule == case.rule) == []
