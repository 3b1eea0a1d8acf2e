"""Shells and native code work on the overlay, and read back what they wrote."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from tests.replay.processes import command, obey_permissions, replayed
from tests.support.probing import old_python

from torchsleuth.replay.attempts import Plan, Runner
from torchsleuth.replay.request import ReplayRequest

SCRIPT = r"""
mkdir -p runs/1 && cd runs/1 && echo one > log && echo two >> log && cat log
basename "$(pwd -P)"; /bin/pwd | grep -c /files/ || true; readlink /proc/self/cwd | grep -c runs/1$
cd ../.. && echo new >> out/logs/run.txt && cat out/logs/run.txt
cp -a out kept && mv out moved && ls moved moved/logs && (cd moved/logs && cat ../best.pt)
tar czf all.tgz kept moved && rm -r kept moved && tar xzf all.tgz && find kept moved | sort
ln -s kept/best.pt latest && ln config.json twin && cat latest twin && readlink latest
sed -i s/best/worst/ kept/best.pt && chmod 600 config.json && stat -c %a config.json
touch -d 2001-02-03 twin && date -r twin +%F && truncate -s 1 twin && cat twin
printf '#!/bin/sh\necho "$0" "$@"\n' > tool && chmod +x tool && ./tool a 'b c'
cp /bin/sh shell && printf "#!$PWD/shell -e\necho nested\n" > inner && chmod +x inner && ./inner
mkfifo pipe && (echo piped > pipe &) && cat pipe
mkdir many && (cd many && touch $(seq 2000) && ls | wc -l) && rm -r many
rmdir kept 2>&1 || true; mkdir runs 2>&1 || true; cat out/best.pt 2>&1 || true
git init -q . && git add kept && git status --short kept
ls -A
"""


def test_a_shell_script_prints_what_it_would_on_the_real_files(sandbox, tmp_path):
    sandbox.restrict("landlock")  # The tracer needs no help.
    printed, _ = sandbox.shell(SCRIPT)
    copy = shutil.copytree(sandbox.root, tmp_path / "copy")
    assert printed == subprocess.check_output(["bash", "start.sh"], cwd=copy, text=True)


@pytest.mark.skipif(not (shutil.which("make") and shutil.which("cc")), reason="needs make and cc")
def test_make_builds_a_program_and_runs_it(sandbox):
    sandbox.write("hello.c", '#include <stdio.h>\nint main() { puts("built"); }')
    sandbox.write("Makefile", "run: hello\n\t./hello\n")
    assert sandbox.shell("make -s && make -q hello")[0] == "built\n"


def test_uv_makes_its_environment_and_runs_the_program(sandbox, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    sandbox.write("pyproject.toml", '[project]\nname = "p"\nversion = "1"\n')
    sandbox.write("train.py", "import sys\nraise ValueError(sys.prefix)")
    uv = shutil.which("uv", path=os.path.dirname(sys.executable))
    result = sandbox.replay(uv, "run", "--offline", "--python", sys.executable, "train.py")
    assert result.failures[0].incident.message == str(sandbox.root / ".venv")
    assert not (tmp_path / "cache").exists()


def test_sqlite_uris_work(any_sandbox):
    program = """
        import sqlite3
        with sqlite3.connect("file:runs.db?mode=rwc", uri=True) as writer:
            writer.executescript("pragma journal_mode=wal; create table t as select 7 as x")
        reader = sqlite3.connect(f"file://{os.getcwd()}/runs.db?mode=ro", uri=True)
        result = reader.execute("select x from t").fetchall()
    """
    assert any_sandbox.value(program)[0] == [[7]]


def test_datasets_reads_back_its_cache(sandbox, tmp_path):
    sandbox.write("rows.csv", "stars\n1\n2\n")
    program = """
        import datasets
        rows = datasets.Dataset.from_csv("rows.csv").map(lambda row: {"label": row["stars"] - 1})
        result = list(rows["label"])
    """
    variables = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1", "USE_TORCH": "0"}
    assert sandbox.value(program, environment=variables)[0] == [0, 1]
    assert not (tmp_path / "hub").exists()


@pytest.mark.parametrize("age", ["current", pytest.param("old", marks=pytest.mark.old_torch)])
def test_ranks_meet_through_a_file_and_workers_share_memory(sandbox, age):
    program = """
        import torch, torch.distributed as dist
        rank = int(os.fork() == 0)
        dist.init_process_group("gloo", f"file://{os.getcwd()}/meet", rank=rank, world_size=2)
        total = torch.ones(1)
        dist.all_reduce(total)
        if rank:
            os._exit(0)
        torch.save(total, "out/best.pt")
        result = [torch.load("out/best.pt").item()]
        for strategy in ("file_descriptor", "file_system"):
            torch.multiprocessing.set_sharing_strategy(strategy)
            result.append(sum(torch.utils.data.DataLoader(range(4), num_workers=1)).item())
    """
    python = old_python() if age == "old" else sys.executable
    variables = {"GLOO_SOCKET_IFNAME": "lo"}
    assert sandbox.value(program, python=python, environment=variables) == ([2, 6, 6], {})


def test_shared_memory_is_protected_and_stays_in_memory(sandbox):
    with tempfile.NamedTemporaryFile("w+", dir="/dev/shm") as kept:
        script = f"echo new > {kept.name}; cat {kept.name}; stat -f -c %T {kept.name}"
        printed, _ = sandbox.shell(f"{script}; dirname $(realpath {kept.name})")
        assert (printed, kept.read()) == ("new\ntmpfs\n/dev/shm\n", "")


def test_an_open_file_gives_no_way_to_the_real_one(sandbox):
    program = """
        handle = os.open("config.json", os.O_RDONLY)
        os.fchmod(handle, 0o400), os.utime(handle, (0, 0))
        os.chmod(f"/proc/self/fd/{handle}", 0o600)
        open(f"/dev/fd/{handle}", "w").write("[1]")
        open("/proc/self/cwd/out/best.pt", "w").close()
        result = [json.load(open("config.json")), os.path.getsize("out/best.pt")]
    """
    assert sandbox.value(program)[0] == [[1], 0]


def test_a_module_that_the_program_has_generated_can_be_imported(sandbox):
    program = """
        import colorsys
        os.system("echo 'size = 3' > generated.py")
        from generated import size as result
    """
    assert sandbox.value(program)[0] == 3


def test_a_sparse_file_is_not_filled_in(sandbox, tmp_path):
    with open(tmp_path / "data.mdb", "wb") as file:
        file.write(b"a"), file.seek(2**30), file.write(b"z"), file.truncate(2**31)
    program = f"""
        with open({file.name!r}, "r+") as file:
            status = os.fstat(file.fileno())
            result = [file.read(1), file.seek(2**30), file.read(1), status.st_size]
        assert status.st_blocks < 2**14
    """
    assert sandbox.value(program)[0] == ["a", 2**30, "z", 2**31]


def test_every_process_sees_the_files_that_the_replay_has_replaced(sandbox):
    sandbox.write("start.sh", "#!/bin/sh\nexit 1", mode=0o755)
    script = f'#!/bin/sh\necho "$0"; cat config.json; {sys.executable} -c pass'
    files = {"start.sh": script.encode(), "config.json": b"[2]"}
    runner = Runner(ReplayRequest(sandbox.root, command=("./start.sh",)), print, lambda: False)
    try:
        assert runner.attempt(Plan("", "end", files=files)).ending.output == "./start.sh\n[2]"
    finally:
        runner.close()


def test_every_process_misses_the_files_that_the_recorded_run_made(sandbox):
    sandbox.write("train.py", "open('last.pt', 'x')\nraise ValueError")
    sandbox.write("start.sh", f"ls; {sys.executable} train.py")
    command(sandbox.root, "run", "--", "sh", "start.sh")
    result = sandbox.replay()
    assert (sandbox.root / "last.pt").exists()
    assert (result.outcome, "last.pt" in result.output.split()) == ("reproduced", False)


def test_permissions_hold_as_usual_and_keep_no_scratch_folder_alive(write_project, tmp_path):
    program = "import os\nos.makedirs('a/b'), os.chmod('a', 0o500)\nopen('locked/new', 'w')"
    root = write_project({"train.py": program, "locked/old": ""})
    (root / "locked").chmod(0o555)
    (tmp_path / "tmp").mkdir()
    options = {"before": obey_permissions, "TMPDIR": str(tmp_path / "tmp")}
    assert replayed(root, "--", sys.executable, "train.py", **options)["outcome"] == "failed"
    assert not list((tmp_path / "tmp").iterdir())


def test_an_ordinary_report_has_no_caveat_and_nothing_is_left_behind(sandbox):
    result = sandbox.python(
        "print(os.readlink(os.environ['TORCHSLEUTH_PLAN'][:-9] + 'scratch/shm'))"
    )
    assert not Path(result.output.strip()).exists()
    assert sandbox.python("raise ValueError").notes == ()
