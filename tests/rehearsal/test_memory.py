"""Will it fit? The line to change is marked in each program with `# here`."""

import subprocess
import sys
from textwrap import dedent, indent

import pytest
from tests.support.memory_subjects import subjects
from tests.support.rehearsing import loud, rehearse

from torchsleuth.rehearsal.gauges.memory import Memory

MB = 2**20
LIMIT = "TORCHSLEUTH_REHEARSAL_MB"
SET_UP = """
device = "cuda"
model = nn.Sequential(nn.Linear(16, 512), nn.ReLU(), nn.Linear(512, 16)).to(device)
optimizer = torch.optim.Adam(model.parameters())
data = TensorDataset(torch.randn(64 * 400, 16))
loader = DataLoader(data, batch_size=64)

def learn(x):
    hidden = model[:2](x.to(device))
    loss = F.mse_loss(model[2](hidden), x.to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss, hidden
"""


def training(body, before="", each_epoch="", after_epoch=""):
    """`hidden` takes 128 KiB, so that an epoch's come to 50 MiB."""
    parts = (
        (before, 0),
        ("for epoch in range(20):", 0),
        (each_epoch, 4),
        ("for step, (x,) in enumerate(loader):\n    loss, hidden = learn(x)", 4),
        (body, 8),
        (after_epoch, 4),
    )
    return SET_UP + "".join(indent(dedent(text), " " * depth) + "\n" for text, depth in parts)


def stacks(cases, in_ci=0):
    return [
        pytest.param(*case, id=name, marks=[pytest.mark.stacks] * (n >= in_ci))
        for n, (name, case) in enumerate(cases.items())
    ]


def rehearsed(program, card=None, **options):
    report = rehearse(program.root, program.command, gpu_memory=card and card * MB, **options)
    return report, Memory.fullest(report.rehearsal.readings)


def own(report):
    return [finding for finding in loud(report) if finding.rule == "cuda-out-of-memory"]


def marked(program, finding):
    lines = (program.root / finding.location.path).read_text().splitlines()
    return lines[finding.location.line - 1].endswith("# here")


VALIDATION = """
    model.eval()
    total = 0
    for (x,) in loader:
        total += F.mse_loss(model(x.to(device)), x.to(device))  # here
    model.train()
"""
METER = """
    class Meter:
        def __init__(self):
            self.sum = 0
        def update(self, value, n=1):
            self.sum += value * n
    spread = Meter()
"""
PAIRS = """
    model = nn.Linear(8, 64).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(4):
        a, b = model(torch.randn(128, 8).cuda()), model(torch.randn(128, 8).cuda())
        gaps = (a.unsqueeze(1) - b.unsqueeze(0)).norm(dim=-1)  # here
        optimizer.zero_grad()
        gaps.mean().backward()
        optimizer.step()
"""
BATCH = """
    N = 4096  # here
    model = nn.Sequential(nn.Linear(8, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh()).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for (x,) in DataLoader(TensorDataset(torch.randn(4096 * 3, 8)), N):
        optimizer.zero_grad()
        model(x.cuda()).mean().backward()
        optimizer.step()
"""
WHOLE = """
    data = TensorDataset(torch.randn(4096, 8))
    loader = DataLoader(data, batch_size=len(data))  # here
    model = nn.Sequential(nn.Linear(8, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh()).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for epoch in range(3):
        for (x,) in loader:
            optimizer.zero_grad()
            model(x.cuda()).mean().backward()
            optimizer.step()
"""
# The program, the card in MiB, words of the message, and whether a fix passes.
TOO_LARGE = {
    "outputs kept over epochs": (
        training("seen.append(hidden.detach())  # here", "seen = []"),
        100,
        "`seen` keeps 128 KiB more with each step",
        True,
    ),
    "a broadcast": (PAIRS, 6, "(128, 128, 64)", True),
    "the batch size": (BATCH, 8, "the largest batch size that fits is", True),
    "a batch of all the data, which must not shrink": (WHOLE, 8, "that fits is", True),
    "validation that adds up graphs": (training("", "", "", VALIDATION), 20, "`total`", True),
    "a meter that is given a graph": (
        training("spread.update(model(x.cuda()).std())  # here", METER),
        100,
        "`spread.sum`",
        True,
    ),
    "a tensor that grows": (
        training(
            "seen = torch.cat([seen, hidden.data[:4]])  # here", "seen = torch.zeros(0, 512).cuda()"
        ),
        30,
        "`seen`",
        False,
    ),
    "a queue that is too long": (
        training(
            "queue.append(hidden.detach())  # here",
            "import collections\nqueue = collections.deque(maxlen=2000)",
        ),
        100,
        "of 2,000",
        True,
    ),
    "a hook that records": (
        training(
            "",
            """
            seen = {"relu": []}
            def record(layer, given, result):
                seen["relu"].append(result.detach())  # here
            model[1].register_forward_hook(record)
            """,
        ),
        100,
        "seen['relu']",
        True,
    ),
    "a program that never asks for CUDA": (
        training("seen.append(hidden)  # here", "seen = []").replace('"cuda"', '"cpu"'),
        100,
        "`seen`",
        True,
    ),
    "one call without no_grad": (
        """
        model = nn.Sequential(*[m for _ in range(9) for m in (nn.Linear(64, 64), nn.Tanh())]).cuda()
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(5):
            optimizer.zero_grad()
            model(torch.randn(8, 64).cuda()).mean().backward()
            optimizer.step()
        model.eval()
        scores = model(torch.randn(8192, 64).cuda())  # here
        """,
        12,
        "a backward pass that never comes",
        True,
    ),
    "losses that wait for one backward pass": (
        SET_UP
        + dedent("""
        for epoch in range(3):
            total = 0
            for x in torch.randn(40, 256, 16):
                total = total + model(x.cuda()).pow(2).mean()  # here
            optimizer.zero_grad()
            total.backward()
            optimizer.step()
        """),
        10,
        "`total`",
        False,
    ),
    "a record of several things": (
        training("seen.append({'hidden': hidden, 'loss': loss.item()})  # here", "seen = []"),
        100,
        "`seen`",
        True,
    ),
    "the model itself": (
        """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.words = nn.Embedding(20_000, 64)  # here
                self.head = nn.Linear(64, 2)
            def forward(self, x):
                return self.head(self.words(x))
        model = Net().cuda()
        optimizer = torch.optim.Adam(model.parameters())
        for step in range(4):
            optimizer.zero_grad()
            model(torch.arange(8).cuda()).mean().backward()
            optimizer.step()
        """,
        12,
        "no batch size fits",
        False,
    ),
    "a dataset on the card": (
        training("", "everything = torch.randn(500_000, 16).to(device)  # here"),
        20,
        "this line puts 30.52 MiB there",
        False,
    ),
}


@pytest.mark.parametrize(("text", "card", "words", "is_fixed"), stacks(TOO_LARGE, in_ci=1))
def test_the_line_to_change_is_named(project, text, card, words, is_fixed):
    program = project(text)
    report, _ = rehearsed(program, card, tries=True)
    [finding] = own(report)
    assert words in finding.message
    assert marked(program, finding)
    assert [fix.outcome for fix in finding.fixes[:1]] == ["passed"] * is_fixed


KEPT = "seen.append(hidden.detach())"
FITTING = {
    "a list that each epoch empties": (training(KEPT, "", "seen = []"), 60),
    "a queue": (training(KEPT, "import collections\nseen = collections.deque(maxlen=100)"), 20),
    "a list with a limit": (training(KEPT + "\nif len(seen) > 100: seen.pop(0)", "seen = []"), 20),
    "the last few": (training(KEPT + "\nseen = seen[-100:]", "seen = []"), 20),
    "a buffer that fills once": (training(f"if len(seen) < 100: {KEPT}", "seen = []"), 20),
    "a list that logging empties": (
        training(KEPT + "\nif step % 100 == 99: seen.clear()", "seen = []"),
        20,
    ),
    "a cache": (training("seen[str(step % 100)] = hidden.detach()", "seen = {}"), 20),
    "outputs kept on the host": (training("seen.append(hidden.detach().cpu())", "seen = []"), 4),
    "the same without CUDA": (
        training("seen.append(hidden.detach().cpu())", "seen = []").replace('"cuda"', '"cpu"'),
        1,
    ),
    "a sum of spent losses": (training("total += loss", "total = 0"), 4),
    "validation that stops early": (
        training(
            "",
            after_epoch="""
            seen = []
            with torch.no_grad():
                for number, (x,) in enumerate(loader):
                    if number == 30:
                        break
                    seen.append(model[0](x.cuda()))
            """,
        ),
        12,
    ),
}


@pytest.mark.parametrize(("text", "card"), stacks(FITTING, in_ci=1))
def test_what_is_bounded_or_on_the_host_is_no_leak(project, text, card):
    report, memory = rehearsed(project(text), card)
    assert report.rehearsal.run.outcome == "completed"
    assert memory.peak > 0
    assert [finding.message for finding in own(report)] == []


def test_the_peak_is_split_by_kind_and_line(project):
    program = project(
        """
        unused = torch.randn(1000, 1000)
        model = nn.Linear(512, 512, bias=False).cuda()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        x = torch.randn(1024, 512).cuda()
        for step in range(3):
            optimizer.zero_grad(set_to_none=False)
            model(x).sum().backward()
            optimizer.step()
        """
    )
    _, memory = rehearsed(program)
    split = {kind: round(size / MB, 1) for kind, size in memory.split.items()}
    assert split == {
        "weights": 1,
        "gradients": 1,
        "optimizer state": 1,
        "activations": 2,
        "other": 2,
    }
    assert memory.peak == sum(memory.split.values())
    lines = {place.line: set(kinds) for place, kinds in memory.by_line.items()}
    assert (lines[8], lines[9]) == ({"weights", "gradients"}, {"optimizer state"})


@pytest.mark.stacks
def test_ddp_holds_the_gradients_again_in_its_buckets(real_project):
    program = real_project(
        """
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        layers = nn.Sequential(*[nn.Linear(512, 512, bias=False) for _ in range(4)]).cuda()
        model = nn.parallel.DistributedDataParallel(layers, device_ids=[0])
        for step in range(4):
            model.zero_grad()
            model(torch.randn(2, 512).cuda()).sum().backward()
        """
    )
    assert rehearsed(program)[1].peak / MB == pytest.approx(3 * 4, abs=0.5)


ATTENTION = """
    model = nn.TransformerEncoderLayer(32, 4, 64, dropout={dropout}, batch_first=True).cuda()
    for step in range(2):
        with torch.autocast("cuda", torch.bfloat16, enabled={half}):
            loss = model(torch.randn(4, 512, 32).cuda()).mean()
        loss.backward()
"""


@pytest.mark.stacks
def test_attention_with_dropout_holds_no_scores(project):
    _, memory = rehearsed(project(ATTENTION.format(dropout=0.1, half=False)))
    assert 0 < memory.peak < 4 * 4 * 512 * 512 * 4 / 2


@pytest.mark.stacks
def test_autocast_halves_the_activations(project):
    text = """
        model = nn.Sequential(*[m for _ in range(8) for m in (nn.Linear(64, 64), nn.GELU())]).cuda()
        for step in range(2):
            with torch.autocast("cuda", torch.float16, enabled={}):
                loss = model(torch.randn(4096, 64).cuda()).mean()
            loss.backward()
    """
    single, half = (rehearsed(project(text.format(on)))[1].peak for on in (False, True))
    assert half / single == pytest.approx(0.5, abs=0.06)


@pytest.mark.stacks
def test_shapes_alone_give_the_same_peak(project):
    program = project(subjects(dropout=0.1)["transformer"])
    _, computed = rehearsed(program)
    _, hollow = rehearsed(program, environment={LIMIT: "1"})
    assert (computed.hollow_since, hollow.hollow_since) == (None, 0)
    assert hollow.peak == pytest.approx(computed.peak, rel=0.02)


def test_what_no_machine_could_hold_is_counted_by_its_shapes(project):
    program = project(
        """
        model = nn.Linear(4, 12).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(3):
            q, k, v = model(torch.randn(2, 400_000, 4).cuda()).chunk(3, dim=-1)
            scores = q @ k.transpose(-2, -1)  # here
            loss = (scores.softmax(-1) @ v).pow(2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        assert loss.item() < 0, "the values are made up, so this shows nothing"
        """
    )
    report, memory = rehearsed(program, 24 * 1024)
    [finding] = report.findings
    assert marked(program, finding)
    assert "(2, 400000, 400000)" in finding.message
    assert finding.message.endswith("no batch size seems to fit")
    assert memory.peak > 2 * 400_000**2 * 4 * 3
    assert report.rehearsal.readings.gauges == {"memory"}
    assert report.rehearsal.answers[0].status == "not-checked"


@pytest.mark.stacks
def test_a_batch_size_on_the_command_line_is_changed_there(project):
    flag = 'parser.add_argument("--batch-size", type=int, default=8)  # here'
    parsing = f"import argparse; parser = argparse.ArgumentParser()\n{flag}\n"
    text = dedent(BATCH).replace("N = 4096  # here", parsing + "N = parser.parse_args().batch_size")
    program = project(text)
    program.command += ("--batch-size", "4096")
    [finding] = own(rehearsed(program, 8, tries=True)[0])
    assert marked(program, finding)
    assert (finding.fixes[0].command[0].old, finding.fixes[0].outcome) == ("4096", "passed")


@pytest.mark.cuda
@pytest.mark.usefixtures("cuda_prober")
@pytest.mark.parametrize("device", ["cuda", "simulated-cuda"])
@pytest.mark.parametrize("name", subjects())
def test_the_peak_is_what_a_gpu_allocates(write_project, name, device):
    root = write_project({"train.py": subjects(dropout=0.1)[name]})
    # cuBLAS takes its workspaces from torch's allocator, one for each thread.
    asking = """if True:
        import runpy, torch
        one = torch.ones(8, 8, device="cuda", requires_grad=True)
        torch.nn.functional.linear(one, one, one[0]).sum().backward()
        before = torch.cuda.memory_allocated()
        runpy.run_path("train.py")
        print(torch.cuda.max_memory_allocated() - before)
    """
    allocated = int(subprocess.check_output([sys.executable, "-c", asking], cwd=root))
    report = rehearse(root, (sys.executable, "train.py"), device=device)
    assert Memory.fullest(report.rehearsal.readings).peak == pytest.approx(allocated, rel=0.1)
