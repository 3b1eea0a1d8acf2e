"""No signal leaves a replay, and no program runs that nothing confines."""

import subprocess
import sys

import psutil
import pytest

from torchsleuth.findings import InputError


@pytest.fixture
def viewer(tmp_path):
    """A process outside the replay, with a command line that no other has."""
    command = [sys.executable, "-IS", "-c", "input()", str(tmp_path / "viewer")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        yield process
        assert process.poll() is None
        assert psutil.Process(process.pid).status() != psutil.STATUS_STOPPED
        process.kill()


def test_python_signals_only_its_own_processes(any_sandbox, viewer):
    program = f"""
        import psutil, signal
        os.kill({viewer.pid}, 0), os.kill({viewer.pid}, signal.SIGSTOP)
        os.killpg({viewer.pid}, signal.SIGTERM), psutil.Process({viewer.pid}).kill()
        sleeper = [sys.executable, "-c", "import signal; signal.pause()"]
        own = [subprocess.Popen(sleeper, start_new_session=True) for _ in range(2)]
        own[0].terminate(), os.killpg(own[1].pid, signal.SIGKILL)
        result = [process.wait() for process in own]
    """
    held = {f"a signal to process {viewer.pid}": 2, f"a signal to process group {viewer.pid}": 1}
    assert any_sandbox.value(program) == ([-15, -9], held)


@pytest.mark.parametrize(
    "how", ["kill {pid}", "env kill -9 -- -{pid}", "pkill -P {parent} -s {pid}"]
)
def test_other_programs_signal_nobody_outside(sandbox, viewer, how):
    sandbox.restrict("landlock")
    command = how.format(pid=viewer.pid, parent=psutil.Process().pid)
    assert len(sandbox.shell(command)[1]) == 1


def test_a_script_that_waits_for_the_end_of_what_it_killed_goes_on(sandbox, viewer):
    sandbox.shell(f"kill {viewer.pid}; while kill -0 {viewer.pid}; do sleep 1; done", budget=60)


def test_stopping_and_continuing_its_own_process_works(sandbox):
    program = """
        import signal
        own = subprocess.Popen(["sleep", "600"])
        own.send_signal(signal.SIGSTOP)
        result = [os.WIFSTOPPED(os.waitpid(own.pid, os.WUNTRACED)[1])]
        own.send_signal(signal.SIGCONT), own.terminate()
        result.append(own.wait())
    """
    assert sandbox.value(program)[0] == [True, -15]


def test_where_nothing_confines_other_programs_they_do_not_run_unasked(sandbox):
    sandbox.restrict("ptrace", "landlock")
    program = """
        os.system("cd out && rm best.pt")
        os.spawnlp(os.P_WAIT, "sed", "sed", "-i", "d", "config.json")
        subprocess.run([sys.executable, "-I", "-c", "open('config.json', 'w')"], check=True)
        result = [subprocess.check_output(words).decode() for words in (["uname"], ["echo", "hi"])]
    """
    result, held = sandbox.value(program, environment={"TORCHSLEUTH_ALLOW": "echo"})
    assert result == ["Linux\n", "hi\n"]
    assert {"running a shell command", "running sed"} < held.keys()
    with pytest.raises(InputError, match="set TORCHSLEUTH_ALLOW=bash"):
        sandbox.shell("rm config.json")
