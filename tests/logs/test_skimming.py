"""Large logs, most of whose lines are passed over or only counted."""

from random import Random

import pytest
from tests.logs.tracebacks import SIZES, caught, crash, kernel, on_rank, traceback

from torchsleuth.logs import LogReader, read_text

QUIET = "using the next shard\n" * 250
SKIPPED = "step {} failed, skipping\n"
DEEP = [f"+torch/nn/modules/module.py:{line}:_call_impl" for line in range(1, 16)]
NOTICES = [
    "Skip batch 4",
    "SKIPPING THE CURRENT MINI-BATCH",
    "Dropping 2 bad batches",
    "batch 4 dropped",
    "iteration #4 was failed",
    "Step 4: failed to converge, continuing",
    "discarded this update",
    "Ignoring broken micro-batch",
    "removed 3 batches",
    "step 4 failed",
    "Exception while loading: error during training step 4",
    "failed at iteration 40 of the run",
    "{'loss': Inf, 'epoch': 2}",
    "loss: \x1b[31mNaN\x1b[0m",
    "3/300  7.9G  nan  nan",
    kernel("t >= 0 && t < n_classes").strip(),
    "block: [0,0,0], thread: [2,0,0] Assertion `t >= 0 && t < n_cla",
    "Assertion `srcIndex < srcSelectDimSize` failed",
    "[Rank 0] Watchdog caught collective operation timeout",
    "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9)",
    "Timed out waiting 1800000ms for recv operation to complete",
    "[Rank 1] Heartbeat monitor timed out!",
    "ProcessGroupNCCL's watchdog got stuck for 600 seconds",
    "Some NCCL operations have failed or timed out",
    "Exception (either an error or timeout) detected by watchdog at work: 7",
    "THCudaCheck FAIL file=a.cu line=2",
    "cudaCheckError() failed at a.cu",
    "cublas runtime error : library not initialized",
    "cuda runtime error (2) at a.cu",
    "CUDA out of memory. Tried to allocate 2.00 GiB",
    "MPS backend out of memory",
    "ERROR: Unexpected bus error encountered in worker",
    "Detected 1 oom-kill event(s)",
    "Out of memory: Killed process 77",
    "Reason: OOMKilled",
    "slurmstepd: error: Exceeded job memory limit",
    "TERM_MEMLIMIT: job killed after reaching LSF memory usage limit",
    "traceback : Signal 9 (SIGKILL) received by PID 7",
    "traceback : Signal 11 (SIGSEGV) received by PID 7",
    "failed (exitcode: -11) local_rank: 0",
    "[ERROR] [launch.py:325:stop] ['python', 'train.py'] exits with return code = -9",
    "Process finished with exit code 139 (interrupted by signal 11: SIGSEGV)",
    "Segmentation fault",
    "Bus error",
    "Illegal instruction (core dumped)",
    "run.sh: line 9:  771 Killed      python train.py",
    "Killed: 9",
    "zsh: killed     python train.py",
    "terminate called after throwing an instance of 'std::bad_alloc'\n  what():  std::bad_alloc",
    "sm_90 with CUDA capability sm_90 is not compatible with the current PyTorch installation.",
    "RuntimeError: shapes differ",
    "AssertionError",
]


def words(random):
    return "".join(random.choices("abcdefgh", k=10))


def read_in_pieces(text, size):
    reader = LogReader()
    for start in range(0, len(text), size):
        reader.feed(text[start : start + size])
        reader.incidents()
    reader.finish()
    return reader.incidents()


def summary(incidents):
    return [(each.exception, each.count, each.steps) for each in incidents]


def test_every_kind_of_line_is_found_in_the_middle_of_a_log():
    def headlines(text):
        return [incident.headline for incident in read_text(text)]

    alone = {line: headlines(line) for line in NOTICES}
    assert [line for line in NOTICES if not alone[line]] == []
    assert [line for line in NOTICES if headlines(f"{QUIET}{line}\n{QUIET}") != alone[line]] == []


FLOODS = {
    "plain": caught(SIZES) + SKIPPED,
    "worker": caught("RuntimeError: Caught RuntimeError in DataLoader worker process 0.")
    + traceback(
        SIZES, *DEEP, "data.py:3:load", header="Original Traceback (most recent call last):"
    )
    + SKIPPED,
    "reworded": traceback("KeyError: 3", *DEEP[:2])
    + "\nThe above exception was the direct cause of the following exception:\n\n"
    + caught(SIZES)
    + SKIPPED,
    "sparse": caught(SIZES) + SKIPPED + "reading shard\n" * 90,
}


@pytest.mark.parametrize("name", FLOODS)
def test_a_flood_is_one_failure_with_its_count_and_steps(name):
    steps = 3000
    log = "".join(map(FLOODS[name].format, range(steps))) + QUIET
    assert summary(read_text(log)) == [("RuntimeError", steps, (0, steps - 1))]


def test_a_flood_reads_the_same_however_often_it_is_asked_about():
    log = "".join(map(FLOODS["plain"].format, range(2000)))
    assert read_in_pieces(log, 77_777) == read_text(log)


def test_two_floods_are_counted_apart():
    def step(number):
        second = caught("KeyError: 'mask'", "data.py:3:load") if number % 10 == 0 else ""
        return on_rank(0, caught(SIZES)) + on_rank(1, caught(SIZES)) + second

    found = read_text("".join(map(step, range(3000))))
    assert summary(found) == [("RuntimeError", 6000, None), ("KeyError", 300, None)]


def test_a_flood_of_harmless_tracebacks_is_harmless_wherever_it_is_cut():
    retried = traceback("ConnectionError: refused", "sync.py:4:push", *DEEP) + "step 1 loss 0.5\n"
    for offset in (0, 11):
        assert read_text("step 0\n" * offset + retried * 900 + "step 2\n" * offset) == ()


def test_a_new_error_below_familiar_frames_keeps_all_of_them():
    flood = traceback(SIZES, "train.py:40:run_epoch", *DEEP) * 400
    other = traceback("OSError: no space left", "train.py:40:run_epoch", *DEEP)
    first, second = read_text(flood + other + flood)
    assert (first.count, second.exception, second.frames) == (800, "OSError", first.frames)


def test_a_loss_that_recovers_much_later_is_no_failure():
    validating = "val_loss 0.5\n" + QUIET * 100
    assert read_text(f"{QUIET}loss nan\n{validating * 2}loss 0.5\n{QUIET}") == ()


def test_a_loss_is_lost_from_when_it_last_was_finite():
    log = "".join(
        f"step {step} loss {'nan' if step % 7 == 0 or step >= 30_000 else 0.5}\n"
        for step in range(50_000)
    )
    assert summary(read_text(log)) == [("", 20_000, (30_000, 49_999))]


def test_one_skipped_batch_is_found_before_an_epoch_with_none():
    log = f"{QUIET}skipped 3 batches\n{QUIET}skipped 0 batches\n{QUIET}"
    assert [incident.message for incident in read_text(log)] == ["skipped 3 batches"]


def test_among_too_many_different_errors_a_new_kind_is_still_found_and_the_limit_is_named():
    random, reader = Random(0), LogReader()
    for other in (crash("KeyError: 'mask'", "data.py:3:load"), QUIET):
        for _ in range(2000):
            reader.feed(caught(f"OSError: cannot open '{words(random)}.jpg': {'.' * 2000}"))
        reader.feed(other)
    reader.finish()
    flood, rare = reader.incidents()
    assert (flood.exception, rare.exception, len(rare.frames)) == ("OSError", "KeyError", 2)
    assert ["counts are too low" in sentence for sentence in reader.limits_met()] == [True]
