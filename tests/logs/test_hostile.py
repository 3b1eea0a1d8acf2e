"""Logs made to stall or swamp `explain`, each followed by a crash that must still be found."""

from random import Random

from tests.cli.child import capped
from tests.logs.tracebacks import SIZES, crash, traceback

HEADER = "Traceback (most recent call last):\n"
FRAME = '  File "train.py", line 3, in step\n    x = y\n'
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
QUIET = "done\n" * 10
SOURCE = "def step(x):\n" + "".join(f"    v{n} = some_function(x, {n})\n" for n in range(500))


def word(random):
    return "".join(random.choices("abcdefghijklmnopqrstuvwxyz", k=8))


def backtracking(random):
    digits = "".join(f"{'1 ' * 40}{line}\n" for line in crash(SIZES).splitlines())
    huge_rank = "".join(f"[1,{'7' * 5000}]<x>:{line}\n" for line in FRAME.splitlines())
    return (
        f"{digits}{'1' * 100}x\n{digits.replace('1 ' * 40, '[1,2]<x>:')}{huge_rank}"
        f"{HEADER}{FRAME}A{'a' * 100_000}!\n"
        f"ValueError: {'-' * 4000}\n"
    )


def endless_line(random):
    return "step 1 loss 0.5 " * 100_000


def endless_traceback(random):
    return HEADER + FRAME * 100_000 + "RecursionError: too deep\n"


def endless_chains(random):
    wrapper = f"Original {HEADER}{FRAME}KeyError: Caught KeyError in replica 0\n"
    return wrapper * 10_000 + f"{HEADER}{FRAME}KeyError: 1\n{HANDLING}" * 10_000


def different_failures(random):
    lines = (f"{word(random).title()}Error: {word(random)} {'.' * 2000}\n" for _ in range(8000))
    return "".join(lines)


def edited_lines(random):
    def frames():
        return "".join(
            f'  File "train.py", line {random.randrange(500)}, in step\n'
            f"    v = other_function({word(random)})\n"
            for _ in range(30)
        )

    imports = (traceback(f"ImportError: {word(random)}{' a' * 300}", "a.py:1:f") for _ in range(99))
    return "".join([*imports, *(f"{HEADER}{frames()}KeyError: 1\n" for _ in range(30))])


def junk(random):
    return "starting\n" * 2000 + random.randbytes(1_000_000).decode("latin-1")


def explained(write_project, *makers):
    """Each log is a file, and ends in an error that is named after it."""
    logs = {
        f"{make.__name__}.log": f"{make(Random(0))}\n{QUIET}{last_crash(make)}" for make in makers
    }
    root = write_project({"train.py": SOURCE, **logs})
    done = capped(root, "explain", *logs, "--format=json", "--report=report.md")
    assert done.code == 1, done.err
    assert {f"{make.__name__}.py" for make in makers} <= {f["path"] for f in done.json["findings"]}
    return [problem["message"] for problem in done.json["problems"]]


def last_crash(make):
    return crash("OSError: the last straw", f"{make.__name__}.py:7:save")


def test_the_rest_is_read_after_text_that_is_slow_to_match_or_never_ends(write_project):
    makers = (backtracking, endless_line, endless_traceback, endless_chains, edited_lines, junk)
    told = explained(write_project, *makers)
    assert told == ["a line of 262,144 characters or more was read in pieces"]


def test_the_last_of_endless_different_failures_is_read_and_the_limits_are_named(write_project):
    unread, forgotten = explained(write_project, different_failures)
    assert "counts are too low" in unread and "more than 200 different failures" in forgotten
