"""The layouts that a traceback arrives in, printed by the real program where that is installed."""

import re
import subprocess
import sys
from itertools import chain

import pytest
from rich.console import Console
from rich.traceback import Traceback
from tests.logs.tracebacks import LIBRARY, SIZES, crash, on_rank, traceback

from torchsleuth.logs import is_user_path, read_text

FOUND = ["broadcast-mismatch net.py:12"]
OUTER = ("train.py:80:<module>", "+torch/_utils.py:425:reraise")
INNER = ("+torch/utils/data/_utils/worker.py:287:_worker_loop", "net.py:12:forward")
ORIGINAL = "Original Traceback (most recent call last):"
RULE = "-" * 75
IPYTHON_HEADER = f"{RULE}\nRuntimeError{' ' * 30}Traceback (most recent call last)\n"
DEBUGGER = f"Exception has occurred: RuntimeError\n{SIZES[14:]}\n" + traceback(
    "", "net.py:12:forward", "train.py:80:<module>", header=""
)


def indented(text, prefix):
    return "".join(prefix + line for line in text.splitlines(keepends=True))


def interleaved(*texts):
    return "".join(chain(*zip(*(text.splitlines(keepends=True) for text in texts), strict=True)))


LAYOUTS = {
    "first letter lost": crash(SIZES)[1:],
    "starts inside a frame": crash(SIZES)[48:],
    "replica": traceback("RuntimeError: Caught RuntimeError in replica 0 on device 0.", *OUTER)
    + traceback(SIZES, *INNER, header=ORIGINAL),
    "old worker": traceback("RuntimeError: " + traceback(SIZES, *INNER), *OUTER),
    "old spawn": traceback("Exception: ", *OUTER)
    + "\n-- Process 1 terminated with the following error:\n"
    + traceback(SIZES, *INNER),
    "pool": 'multiprocessing.pool.RemoteTraceback: \n"""\n'
    + traceback(SIZES, *INNER)
    + '"""\n\nThe above exception was the direct cause of the following exception:\n\n'
    + traceback(SIZES, *OUTER),
    "ray task": traceback(
        "ray.exceptions.RayTaskError(RuntimeError): \x1b[36mray::Trainer.step()\x1b[39m (pid=7)",
        *OUTER,
    )
    + traceback(SIZES, *INNER, header=""),
    "ray repeats": "".join(
        f"[36m(Worker pid=31)[0m {line}[32m [repeated 3x across cluster][0m\n"
        for line in crash(SIZES).splitlines()
    ),
    "ranks without prefixes": interleaved(crash(SIZES), crash(SIZES)),
    "ranks inside lines": "Traceback (most recent call last):\n" * 2
    + '  File "train.py", line 80, in <module>\n' * 2
    + "    main()    main()\n\n"
    + '  File "net.py", line 12, in forward' * 2
    + "\n"
    + "        return a + breturn a + b\n\n   ~~^~~~~^~~\n"
    + f"RuntimeErrorRuntimeError: {SIZES[12:]}{SIZES[14:]}\n",
    "message on the next line": crash("RuntimeError") + SIZES[12:],
    "rank tags inside a line": on_rank(0, crash(SIZES)).replace("\n", ""),
    "bar after the header": crash(SIZES).replace(":\n", ":   | 3/40 [00:01<00:09, 4.1it/s]\n", 1),
    "bar between frames": crash(SIZES).replace(
        '  File "net', '\r 8%|#   | 3/40 [00:01<00:09]\x1b[A\n  File "net'
    ),
    "powershell": "python : Traceback (most recent call last):\nAt line:1 char:1\n+ python a.py\n"
    "+ ~~~~~~~~~~~\n    + CategoryInfo : NotSpecified: (Traceback:String) [], RemoteException\n"
    "    + FullyQualifiedErrorId : NativeCommandError\n" + crash(SIZES)[35:],
    "logger on the first line": "2025-01-02 10:00:00 ERROR run: " + crash(SIZES),
    "translated": "回溯（最近一次调用最后）：\n文件“net.py”，第 12 行，在 forward\n"  # noqa: RUF001
    "返回 a + b\n运行时错误：" + SIZES[14:],  # noqa: RUF001
    "retyped": 'traceback (most recent call last):\nfile "/ me /net. py", Line 12, in forward\n'
    "return a + b\nRuntime error: " + SIZES[14:].lower(),
    "html": crash(SIZES).replace('"', "&quot;").replace("<m", "&lt;m").replace("\n", "<br>"),
    "jupyter links": IPYTHON_HEADER + "Cell In[7], [line 2](vscode-notebook-cell:?line=2)\n"
    "----> [2](vscode-notebook-cell:?line=2) run()\n\n"
    "File [~/my work/net.py:12](http://localhost:8888/lab/net.py#line=11), in Net.forward(self)\n"
    "     <a href='file:///net.py?line=10'>11</a> def forward(self):\n"
    "---> <a href='file:///net.py?line=11'>12</a>     return a + b\n\n" + SIZES,
    "colab links": IPYTHON_HEADER
    + "[<ipython-input-2-ab12>](https://localhost:8080/#) in <module>\n"
    "----> 1 run()\n\n3 frames\n"
    "[/content/drive/My Drive/net.py](https://localhost:8080/#) in forward(self, a)\n"
    "     11     # ValueError: not this\n---> 12     return a + b\n\n" + SIZES,
    "pytest, short": "____ test_step ____\ntest_net.py:5: in test_step\n    run()\n"
    f"net.py:12: in forward\n    return a + b\nE   {SIZES}\n"
    f"=== short test summary info ===\nFAILED test_net.py::test_step - {SIZES[:30]}...\n",
    "spyder": "Traceback (most recent call last):\n\n  File ~/w/train.py:80\n    run()\n\n"
    f"  File c:\\my work\\net.py:12 in forward\n    return a + b\n\n{SIZES}\n",
    "debugger": DEBUGGER + SIZES,
    "old debugger": DEBUGGER + "Why is that?\n",
    "debugger, paused above": DEBUGGER.replace(
        "Error\n", "Error       (note: full exception trace is shown but execution is paused)\n"
    ).replace("<module>", "<module> (Current frame)")
    + SIZES,
    "streamlit": f"{SIZES}\nTraceback:\n"
    + traceback("", "train.py:80:<module>", "net.py:12:forward", header="").replace(
        "  File", "File"
    ),
    "syslog": "Jan  9 10:11:12 box train[7]: " + crash(SIZES).replace("\n", "#012"),
    "csv": "".join(
        '17000000{},"{}"\n'.format(number, line.replace('"', '""'))
        for number, line in enumerate(crash(SIZES).splitlines())
    ),
    "source that names errors": crash(SIZES).replace(
        "result = work(batch)", 'check("no ValueError: here", KeyError)'
    ),
    "source over several lines": crash(SIZES).replace(
        "result = work(batch)", "result = work(\n        batch,\n    ...<3 lines>...\n    )"
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout(name, diagnose):
    assert diagnose(LAYOUTS[name]) == FOUND


def test_the_debuggers_message_without_its_frames(diagnose):
    assert diagnose(DEBUGGER.partition("  File")[0] + "Why?\n") == ["broadcast-mismatch"]


@pytest.mark.parametrize(
    "message",
    [
        "Exception: KeyError:" + traceback("KeyError: 'label'", *INNER),
        "KeyError: " + repr(traceback("KeyError: 'label'", *INNER)),
    ],
)
def test_key_error_from_an_old_worker(message):
    (incident,) = read_text(traceback(message, *OUTER))
    assert (incident.headline, incident.frames[-1].path) == ("KeyError: 'label'", "net.py")


def test_recorded_traceback_in_a_torchrun_summary(diagnose):
    launcher = traceback(
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", "+torch/run.py:9:run"
    )
    summary = "=====\ntrain.py FAILED\n[0]:\n  rank      : 1\n  traceback : "
    log = launcher + summary + indented(crash(SIZES), "  ").lstrip()
    assert diagnose(log) == [*FOUND, "then unrecognized-error"]


def test_forward_traceback_of_a_rank_has_no_prefix(diagnose):
    warning = "x.py:1: UserWarning: Error detected in MulBackward0. Traceback of forward call that "
    forward = traceback("", "net.py:5:forward", header=warning + "caused the error:")
    error = "RuntimeError: Function 'MulBackward0' returned nan values in its 0th output."
    assert diagnose(forward + on_rank(1, crash(error))) == ["nan-loss net.py:5"]


@pytest.mark.parametrize("name", ["queue.Empty", "StopIteration", "bad.Split: no rows", "Abort"])
def test_exception_whose_name_is_unusual(name):
    assert [incident.headline for incident in read_text(crash(name))] == [name]


@pytest.mark.parametrize(
    "text",
    [
        f"`{SIZES}`",
        f"It fails with \u201c{SIZES[14:]}\u201d, why?",
        f"[{SIZES}], says the terminal",
    ],
)
def test_message_alone(text, diagnose):
    assert diagnose(text) == ["broadcast-mismatch"]


def test_traceback_without_its_end_is_still_located(diagnose):
    assert diagnose(crash("")) == ["unrecognized-error net.py:12"]


@pytest.mark.parametrize("width", [44, 61, 80, 100, 140])
@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
@pytest.mark.parametrize("show_locals", [False, True])
def test_rich_box(width, encoding, show_locals, tmp_path, diagnose):
    file = tmp_path / "a_folder_with_a_long_name" / "net.py"
    file.parent.mkdir()
    file.write_text(
        "def forward(size):\n" + "\n" * 10 + f"    raise RuntimeError({SIZES[14:]!r})\n"
    )
    names = {}
    exec(compile(file.read_text(), file, "exec"), names)
    with pytest.raises(RuntimeError) as raised:
        names["forward"](3)
    console = Console(width=width, force_terminal=True, legacy_windows=False)
    with console.capture() as capture:
        box = Traceback.from_exception(
            raised.type, raised.value, raised.tb, show_locals=show_locals
        )
        console.print(box)
    assert diagnose(capture.get().encode(encoding, "replace").decode()) == FOUND


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("import ctypes; ctypes.string_at(0)", "native-crash job.py:2"),
        ("import os; os.abort()", "native-crash job.py:2"),
        ("return 1 +", "unrecognized-error job.py:2"),
        ("return step()", "unrecognized-error job.py:2"),
        ("assert 1 == 2, 'sizes\\ndiffer'", "failed-assertion job.py:2"),
    ],
)
def test_what_python_prints(body, found, tmp_path, diagnose):
    (tmp_path / "job.py").write_text(f"def step():\n    {body}\nstep()\n")
    command = [sys.executable, "-S", "-X", "faulthandler", "job.py"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    assert diagnose(printed) == [found]


UNDERLINED = f"""Traceback (most recent call last):
  File "net.py", line 12, in forward
    first(a) + other(b)
               ^^^^^^^^
{SIZES}
"""


@pytest.mark.parametrize(
    ("log", "underlined"),
    [
        (UNDERLINED, "other(b)"),
        (UNDERLINED.replace("^^^^^^^^", "~~~~~^^^"), "other(b)"),
        (indented(UNDERLINED, "[rank0]: "), "other(b)"),
        (re.sub(" +", " ", UNDERLINED), ""),
        (re.sub("(?m)^ +", "", UNDERLINED), ""),
        (UNDERLINED.replace("\n", " "), ""),
        (UNDERLINED.replace("first", "\u635f\u5931a"), ""),
    ],
    ids=["3.11", "3.13", "prefixed", "spaces collapsed", "indentation lost", "flattened", "wide"],
)
def test_carets_count_only_while_they_keep_their_columns(log, underlined):
    (incident,) = read_text(log)
    assert [frame.underlined for frame in incident.frames] == [underlined]


@pytest.mark.parametrize("width", [2, 4, 8])
def test_a_paste_indented_with_tabs_keeps_its_source(width):
    log = re.sub("(?m)^ +", lambda margin: margin[0].replace(" " * width, "\t"), UNDERLINED)
    (incident,) = read_text(log)
    assert [(frame.source, frame.underlined) for frame in incident.frames] == [
        ("first(a) + other(b)", "")
    ]


def test_exception_group(diagnose):
    group = indented(crash("ExceptionGroup: steps failed (1 sub-exception)", "a.py:1:f"), "  | ")
    member = "  +-+---------------- 1 ----------------\n" + indented(crash(SIZES), "    | ")
    log = "  + Exception Group" + group[3:] + member + "    +------------------\n"
    assert diagnose(log) == [*FOUND, "then unrecognized-error a.py:1"]


@pytest.mark.parametrize(
    ("path", "is_user"),
    [
        ("/home/me/project/lib/model.py", True),
        ("D:\\work\\lib\\model.py", True),
        ("/content/torch_utils/ops.py", True),
        ("<ipython-input-3-9ba4>", True),
        (LIBRARY + "timm/layers.py", False),
        ("C:\\Users\\me\\anaconda3\\envs\\dl\\lib\\runpy.py", False),
        ("C:\\Python311\\Lib\\threading.py", False),
        ("/src/pytorch/torch/nn/modules/linear.py", False),
        ("/opt/env/bin/torchrun", False),
        ("<frozen runpy>", False),
        ("mtrand.pyx", False),
    ],
)
def test_whose_code_a_path_is(path, is_user):
    assert is_user_path(path) is is_user
