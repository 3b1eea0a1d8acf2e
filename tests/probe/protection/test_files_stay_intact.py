"""Untraced, a protected program may do what it likes to files, and none of the user's changes."""

import json
import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from textwrap import dedent

import pytest
from tests.support.probing import SERVER, old_python

from torchsleuth.probe import protection
from torchsleuth.probe.protection import landlock

needs_landlock = pytest.mark.skipif(not landlock.version(), reason="this kernel has no Landlock")

# As in a replay, every Python of the process tree installs the protection as it starts.
START = """
import os
from torchsleuth.probe import protection
protection.programs.BOOT_FOLDER = os.path.dirname(__file__)
if os.environ["WITHOUT_LANDLOCK"]:
    protection.landlock.version = lambda: 0
protection.install(os.environ["SCRATCH"])
"""


def snapshot(root):
    return {
        path: (path.is_file() and path.read_bytes(), path.lstat().st_mtime_ns, path.lstat().st_mode)
        for path in [root, *root.rglob("*")]
    }


@pytest.fixture
def protected(tmp_path, write_project):
    """Runs a program in a project with checkpoints, checks those, and returns its `result`."""
    files = {
        "out/best.pt": "best",
        "out/logs/run.txt": "old\n",
        "config.json": "{}",
        "lib.py": "x = 1",
    }
    root = write_project(files)
    (tmp_path / "boot").mkdir()
    (tmp_path / "boot" / "sitecustomize.py").write_text(START)

    def run(program, python=sys.executable, landlock=True):
        before = snapshot(root)
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join([str(tmp_path / "boot"), str(SERVER)]),
            "PYTHONDONTWRITEBYTECODE": "1",
            "SCRATCH": run.scratch,
            "WITHOUT_LANDLOCK": "" if landlock else "1",
        }
        source = f"import json, os, sys\n{dedent(program)}\nprint(json.dumps(result))"
        done = subprocess.run(
            [python, "-c", source], cwd=root, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert snapshot(root) == before
        return json.loads(done.stdout.splitlines()[-1])

    run.root = root
    # A socket's path is limited to about a hundred bytes, and `tmp_path` is long.
    with TemporaryDirectory() as run.scratch:
        yield run


@pytest.fixture(params=["current", pytest.param("old", marks=pytest.mark.old_torch)])
def python(request):
    return old_python() if request.param == "old" else sys.executable


def test_python_code_sees_its_own_changes_without_the_kernels_help(protected, python):
    program = """
        import glob, logging, pathlib, shutil, sqlite3, subprocess
        open("out/best.pt", "w").write("new")
        logging.FileHandler("out/logs/run.txt").emit(logging.makeLogRecord({"msg": "more"}))
        result = [open("out/best.pt").read(), pathlib.Path("out/logs/run.txt").read_text()]
        os.rename("out", "kept")
        shutil.copytree("kept", "out")
        shutil.rmtree("kept/logs")
        pathlib.Path("out/a/b").mkdir(parents=True)
        pathlib.Path("out/a/b/c.pt").touch()
        os.replace("config.json", "out/config.json")
        os.symlink("best.pt", "out/latest.pt")
        os.chmod("lib.py", 0o400), os.utime("lib.py", (0, 0)), os.truncate("lib.py", 0)
        with open("kept/best.pt") as file:
            os.fchmod(file.fileno(), 0o400)
        sqlite3.connect("runs.db").execute("create table runs (name)")
        result += [sorted(glob.glob("**/*.pt", recursive=True)), sorted(os.listdir())]
        result += [open("out/latest.pt").read(), os.path.getsize("lib.py")]
        child = "import os, shutil; print(os.listdir('b')); shutil.rmtree('../logs')"
        result.append(subprocess.check_output([sys.executable, "-c", child], cwd="out/a").decode())
        os.chdir("out/a")
        result += [os.path.exists("../logs"), os.getcwd()]
    """
    assert protected(program, python, landlock=False) == [
        "new",
        "old\nmore\n",
        ["kept/best.pt", "out/a/b/c.pt", "out/best.pt", "out/latest.pt"],
        ["kept", "lib.py", "out", "runs.db"],
        "new",
        0,
        "['c.pt']\n",
        False,
        str(protected.root / "out/a"),
    ]


@pytest.mark.parametrize("landlock", [True, False])
def test_checkpoints_go_to_the_overlay(protected, python, landlock):
    program = """
        import pathlib, numpy, torch
        torch.save(torch.ones(2), "out/best.pt")
        torch.save(obj=torch.ones(3), f=pathlib.Path("out/last.pt"))
        torch.jit.trace(torch.nn.Linear(1, 1), torch.ones(1)).save("out/traced.pt")
        numpy.save("out/scores", numpy.ones(4))
        torch.jit.load("out/traced.pt")
        result = [len(torch.load(f"out/{name}.pt")) for name in ("best", "last")]
        result.append(len(numpy.load("out/scores.npy", mmap_mode="r+")))

        class Samples(torch.utils.data.Dataset):
            def __len__(self):
                return 2

            def __getitem__(self, index):
                pathlib.Path(f"out/logs/{index}.cache").write_text("")
                return torch.load("out/best.pt")

        result.append(len(list(torch.utils.data.DataLoader(Samples(), num_workers=2))))
        result.append(sorted(os.listdir("out/logs")))
        if sys.version_info >= (3, 10):
            from safetensors.torch import load_file, save_file
            save_file({"weight": torch.ones(5)}, "out/best.pt")
            assert len(load_file("out/best.pt")["weight"]) == 5
            assert len(torch.load("out/last.pt", mmap=True)) == 3
    """
    assert protected(program, python, landlock) == [2, 3, 4, 2, ["0.cache", "1.cache", "run.txt"]]


def test_simple_shell_commands_go_to_the_overlay(protected):
    program = """
        import glob, subprocess
        commands = ["mkdir -p runs/1", "cp -r out *.py runs/1", "rm -rf out/*", "rm missing"]
        result = [os.system(command) for command in commands]
        subprocess.run(["mv", "1", "first"], cwd="runs", check=True)
        subprocess.check_call("touch out/done", shell=True)
        found = glob.glob("runs/*/*/*") + glob.glob("runs/*/*.py") + os.listdir("out")
        result.append(sorted(found))
    """
    made = ["done", "runs/first/lib.py", "runs/first/out/best.pt", "runs/first/out/logs"]
    assert protected(program, landlock=False) == [0, 0, 0, 256, made]


@needs_landlock
def test_other_programs_and_native_code_are_refused(protected):
    program = """
        import ctypes, subprocess
        commands = ["/bin/rm -r out", "echo x > out/best.pt", "cd out && mv best.pt x"]
        commands.append(f"{sys.executable} -I -c \\"open('lib.py', 'w')\\"")
        result = [subprocess.call(command, shell=True) != 0 for command in commands]
        result.append(ctypes.CDLL(None).unlink(b"config.json") != 0)
    """
    assert protected(program) == [True] * 5


def test_temporary_files_devices_and_shared_memory_work(protected):
    program = """
        import multiprocessing, subprocess, tempfile
        with tempfile.NamedTemporaryFile() as file:
            subprocess.check_call(f"echo hi > {file.name} && echo > /dev/null", shell=True)
            result = [file.read().decode()]
        with multiprocessing.Manager() as manager:
            result.append(manager.list([multiprocessing.Value("i", 7).value])[0])
        result.append(tempfile.gettempdir())
    """
    assert protected(program) == ["hi\n", 7, os.environ.get("TMPDIR", "/tmp")]


def test_errors_name_the_programs_own_path_and_frames(protected, python):
    program = """
        import traceback
        os.remove("config.json")
        try:
            open("config.json")
        except FileNotFoundError as error:
            result = [str(error), len(traceback.extract_tb(error.__traceback__))]
        result.append(open("out/best.pt", "w").name)
    """
    missing = "[Errno 2] No such file or directory: 'config.json'"
    assert protected(program, python) == [missing, 1, "out/best.pt"]


def test_seeded_files_replace_the_real_ones(protected):
    protection.seed(protected.scratch, str(protected.root / "config.json"), b"[1]")
    protection.seed(protected.scratch, str(protected.root / "lib.py"), b"x = 22")
    program = """
        import lib
        os.remove("out/best.pt")
        result = [json.load(open("config.json")), lib.x]
    """
    assert protected(program) == [[1], 22]


def test_a_link_in_a_temporary_folder_leads_to_the_overlay_too(protected):
    program = """
        import tempfile
        link = os.path.join(tempfile.mkdtemp(), "latest")
        os.symlink(os.path.abspath("out"), link)
        open(f"{link}/best.pt", "w").write("new")
        os.chmod(f"{link}/logs/run.txt", 0o400)
        result = open("out/best.pt").read()
    """
    assert protected(program, landlock=False) == "new"


def test_the_copy_function_of_windows_goes_to_the_overlay(protected):
    (protected.root / "_winapi.py").write_text(
        "import io\n"
        "def CopyFile2(source, target, flags):\n"
        "    io.FileIO(target, 'w').write(io.FileIO(source).read())"
    )
    program = """
        import _winapi
        open("new.pt", "w").write("new")
        _winapi.CopyFile2("new.pt", "out/best.pt", 0)
        result = open("out/best.pt").read()
    """
    assert protected(program, landlock=False) == "new"
