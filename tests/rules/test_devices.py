"""Device faults and NaNs in many styles: each witness must name a line marked `# blame`."""

from textwrap import dedent

import pytest
from tests.support.analysis import apply_fix, check, explain, places, project_at
from tests.support.probe_fixtures import prober
from tests.support.probing import PREAMBLE

from torchsleuth import logs
from torchsleuth.engine.engine import Engine
from torchsleuth.engine.registry import installed_rules
from torchsleuth.engine.rule import Failure
from torchsleuth.logs import Incident
from torchsleuth.replay.result import ReplayedFailure, ReplayResult
from torchsleuth.source.facts import Facts

__all__ = ["prober"]

SETUP = 'device = torch.device("cuda" if torch.cuda.is_available() else "cpu")\n'
MISMATCH = "device-mismatch"

# Rule, whether the source alone shows it, and the program.
FAULTS = {
    "initial-state": (MISMATCH, True, """
        class Tagger(nn.Module):
            def __init__(self):
                super().__init__()
                self.rnn = nn.GRU(3, 4)

            def forward(self, x):
                hidden = torch.zeros(1, x.size(1), 4)  # blame
                return self.rnn(x, hidden)[0]

        Tagger().to(device)(torch.ones(5, 2, 3, device=device))
    """),
    "noise-from-numpy": (MISMATCH, True, """
        generator = nn.Linear(3, 2).to(device)
        for _ in range(2):
            noise = torch.from_numpy(np.zeros((4, 3), dtype=np.float32))  # blame
            generator(noise)
    """),
    "legacy-labels": (MISMATCH, True, """
        model = nn.Linear(3, 2).to(device)
        labels = torch.LongTensor([0, 1])  # blame
        F.cross_entropy(model(torch.ones(2, 3).to(device)), labels)
    """),
    "class-weights": (MISMATCH, True, """
        weights = torch.tensor([1.0, 2.0])  # blame
        criterion = nn.CrossEntropyLoss(weight=weights)  # blame
        criterion(torch.ones(2, 2, device=device), torch.tensor([0, 1], device=device))
    """),
    "validation-batch": (MISMATCH, True, """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(3, 2)

            def forward(self, features):
                return self.layer(features)

        def evaluate(model, loader):
            for (batch,) in loader:
                model(batch)  # blame

        data = torch.utils.data.TensorDataset(torch.ones(4, 3))
        evaluate(Net().to(device), torch.utils.data.DataLoader(data, batch_size=2))
    """),
    "head-added-after-the-move": (MISMATCH, True, """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.head = nn.Linear(3, 3), nn.Linear(3, 9)

            def forward(self, x):
                return self.head(self.body(x))

        model = Net().to(device)
        model.head = nn.Linear(3, 2)  # blame
        model(torch.ones(1, 3, device=device))
    """),
    "second-model": (MISMATCH, True, """
        class Critic(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = nn.Linear(3, 1)

            def forward(self, x):
                return self.layer(x)

        actor = nn.Linear(3, 3).to(device)
        critic = Critic()  # blame
        critic(actor(torch.ones(3, device=device)))
    """),
    "causal-mask": (MISMATCH, True, """
        class Attention(nn.Module):
            def __init__(self):
                super().__init__()
                self.mask = torch.ones(8, 8).tril()  # blame

            def forward(self, scores):
                return scores.masked_fill(self.mask[:3, :3] == 0, -1e9)

        Attention().to(device)(torch.ones(3, 3, device=device))
    """),
    "brought-back-too-early": (MISMATCH, True, """
        labels = torch.tensor([0, 1], device=device)
        predicted = torch.ones(2, 2, device=device).argmax(1).cpu()  # blame
        (predicted == labels).sum()
    """),
    "device-from-the-environment": (MISMATCH, False, """
        import os
        place = os.environ.get("TRAINING_DEVICE") or eval("'cuda'")
        x = torch.ones(2, 3).to(place)
        noise = torch.randn(2, 3)  # blame
        x + noise
    """),
    "batches-of-another-library": (MISMATCH, False, """
        model = nn.Linear(3, 2).to(device)
        for images, labels in eval("[(torch.ones(2, 3), torch.tensor([0, 1]))]"):
            scores = model(images.to(device))
            F.cross_entropy(scores, labels)  # blame
    """),
    "lengths": (MISMATCH, False, """
        x, lengths = torch.ones(3, 2, 1, device=device), torch.tensor([3, 2], device=device)
        nn.utils.rnn.pack_padded_sequence(x, lengths)  # blame
    """),
    "unknown-batches": ("discarded-result", True, """
        def train(model, loader):
            for images, _ in loader:
                images.to(device)  # blame
                model(images)

        train(nn.Linear(3, 1).to(device), eval("[(torch.ones(3), 0)]"))
    """),
    "parameters-in-a-list": ("unregistered-module", True, """
        class Mixer(nn.Module):
            def __init__(self):
                super().__init__()
                self.gains = [nn.Parameter(torch.ones(3)) for _ in range(2)]  # blame

            def forward(self, x):
                return x * self.gains[0]

        Mixer().to(device)(torch.ones(3, device=device))
    """),
    "layers-in-a-list-on-an-unknown-device": ("unregistered-module", False, """
        class Stack(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = [nn.Linear(3, 3)]  # blame

            def forward(self, x):
                return self.layers[0](x)

        place = eval("device")
        Stack().to(place)(torch.ones(3, device=place))
    """),
    "array-of-predictions": ("numpy-conversion", True, """
        scores = nn.Linear(3, 2).to(device)(torch.ones(3, device=device))
        np.asarray(scores)  # blame
    """),
    "distance-of-equal-points": ("nan-loss", False, """
        points = nn.Parameter(torch.zeros(2, 3))
        optimizer = torch.optim.SGD([points], lr=0.1)
        for _ in range(2):
            loss = torch.sqrt((points[0] - points[1]).pow(2).sum())  # blame
            assert torch.isfinite(loss), "loss is nan"
            loss.backward()
            optimizer.step()
    """),
    "empty-mask": ("nan-loss", False, """
        errors, mask = torch.ones(3, requires_grad=True), torch.zeros(3)
        loss = (errors * mask).sum() / mask.sum()  # blame
        assert torch.isfinite(loss), "loss is nan"
    """),
}  # fmt: skip

CORRECT = {
    "hidden-on-purpose": """
        class Distiller(nn.Module):
            def __init__(self, teacher):
                super().__init__()
                self.teacher, self.student = [teacher], nn.Linear(3, 3)

        Distiller(nn.Linear(3, 3))
    """,
    "registered-by-name": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks = [nn.Linear(3, 3) for _ in range(2)]
                for number, block in enumerate(self.blocks):
                    self.add_module(f"block{number}", block)

        Net()
    """,
    "trained-by-hand": """
        class Stack(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = [nn.Linear(3, 3)]
                self.optimizer = torch.optim.SGD(self.layers[0].parameters(), lr=0.1)

        Stack()
    """,
    "moved-in-a-frameworks-step": """
        from ignite.engine import Engine

        def update(engine, batch):
            return batch[0].to(device)

        data = torch.utils.data.TensorDataset(torch.ones(4, 3))
        Engine(update).run(torch.utils.data.DataLoader(data, num_workers=2))
    """,
    "models-moved-in-a-loop": """
        def prepare(models, loader):
            for model in models:
                model.to(device)
                print(model)
            for batch in loader:
                batch.to(device)
                print(batch)
    """,
    "default-device": """
        torch.set_default_device(device)
        nn.Linear(3, 1).to(device)(torch.ones(3))
    """,
}


def source_of(program):
    return SETUP + dedent(program)


def blamed(rule, source):
    lines = enumerate(source.splitlines(), 1)
    return [[f"{rule} train.py:{n}"] for n, line in lines if line.endswith("# blame")]


def faults(wanted=lambda rule, is_static: True):
    chosen = {name: case for name, case in FAULTS.items() if wanted(*case[:2])}
    cases = [(rule, source_of(program)) for rule, _, program in chosen.values()]
    return pytest.mark.parametrize(("rule", "source"), cases, ids=chosen)


def assert_repairs(finding, root, programs):
    apply_fix(finding.fixes[0], root)
    repaired = programs.run(root / "train.py", simulated_cuda=True)
    assert repaired.error is None, repaired.log


@faults(lambda rule, is_static: is_static)
def test_the_source(rule, source, write_project, programs):
    root = write_project({"train.py": PREAMBLE + source})
    found = check(root)
    assert places(found) in blamed(rule, PREAMBLE + source)
    assert_repairs(found[0], root, programs)


@faults()
def test_a_log(rule, source, write_project, programs):
    root = write_project({"train.py": PREAMBLE + source})
    log = programs.run(root / "train.py", simulated_cuda=True).log
    first = explain(log, root)[0]
    # Divisions are too common for one to be blamed without a replay.
    if "mask.sum()" in source:
        assert first.certainty == "unknown"
    else:
        assert places([first]) in blamed(rule, PREAMBLE + source)


@faults(lambda rule, is_static: rule in (MISMATCH, "numpy-conversion", "nan-loss"))
def test_a_replay_without_the_sources_findings(
    rule, source, write_project, programs, prober, monkeypatch
):
    root = write_project({"train.py": PREAMBLE + source})
    probed = prober.run(source, "simulated-cuda")
    monkeypatch.setattr(Facts, "conflicts", lambda facts, *kinds: [])
    failure = ReplayedFailure(logs.read_text(probed.traceback)[0], probed.observation)
    result = ReplayResult("failed", "start", "simulated-cuda", "", failures=(failure,))
    finding = Engine().explain_replay(result, project_at(root)).findings[0]
    assert places([finding]) in blamed(rule, PREAMBLE + source)
    assert finding.evidence
    assert_repairs(finding, root, programs)


@pytest.mark.parametrize(
    ("program", "fixed"),
    [
        (
            """
            import copy
            net = nn.Linear(4, 2)
            average = copy.deepcopy(net)
            net.to(device)
            with torch.no_grad():
                for mean, weight in zip(average.parameters(), net.parameters()):
                    mean.mul_(0.9).add_(weight, alpha=0.1)
            """,
            "net = nn.Linear(4, 2).to(device)",
        ),
        (
            """
            totals = torch.zeros(3)
            for _ in range(2):
                totals += torch.ones(3, device=device)
            """,
            "totals = torch.zeros(3, device=device)",
        ),
    ],
)
def test_what_is_updated_in_place_is_moved_where_it_is_made(program, fixed, write_project):
    root = write_project({"train.py": PREAMBLE + source_of(program)})
    (finding,) = check(root)
    (fix,) = finding.fixes
    apply_fix(fix, root)
    assert fixed in (root / "train.py").read_text().splitlines()


@pytest.mark.parametrize("program", CORRECT.values(), ids=CORRECT)
def test_correct_programs_are_left_alone(program, write_project):
    assert places(check(write_project({"train.py": PREAMBLE + source_of(program)}))) == []


def test_a_batch_whose_targets_are_all_ignored(prober):
    run = prober.run("""
        labels = torch.tensor([0, 1])
        labels[:2] = -100  # masked
        F.cross_entropy(torch.ones(2, 3, requires_grad=True), labels.view(-1)).backward()
    """)
    seen = run.observation
    failure = Failure(Incident("", "", seen.message), stack=seen.stack, observation=seen)
    assert installed_rules().rules["nan-loss"].diagnose(failure).location.line == run.line("masked")


REGRESSION = """
LEARNING_RATE = {rate}  # {blame_rate}

class Houses(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        area = {area}
        return torch.tensor([area])  # {blame_data}

model = nn.Linear(1, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=LEARNING_RATE)
for x in torch.utils.data.DataLoader(Houses(), batch_size=4):
    optimizer.zero_grad()
    F.mse_loss(model(x), x).backward()
    optimizer.step()
"""


@pytest.mark.parametrize(
    ("rate", "area", "marks", "words"),
    [
        (50.0, "100.0", ("blame", ""), "diverges"),
        (0.01, "np.nan if index == 9 else 1.0", ("", "blame"), "item 9 of `Houses`"),
    ],
)
def test_a_nan_that_no_operation_is_to_blame_for(rate, area, marks, words, prober, write_project):
    source = REGRESSION.format(rate=rate, area=area, blame_rate=marks[0], blame_data=marks[1])
    probed, root = prober.run(source), write_project({"train.py": PREAMBLE + source})
    failure = ReplayedFailure(Incident("", "", probed.observation.message), probed.observation)
    result = ReplayResult("failed", "start", "cpu", "", failures=(failure,))
    finding = Engine().explain_replay(result, project_at(root)).findings[0]
    assert places([finding]) in blamed("nan-loss", PREAMBLE + source)
    assert words in finding.message


PLACED_APART = """\
import torch
from encoders import Encoder

device = torch.device("cuda") if torch.cuda.is_available() else torch.device("cpu")
encoder = Encoder.from_pretrained("base")
encoder = encoder.to(device)


def embed(ids):
    encoder.eval()
    return encoder(ids)


def process(rows, place=None):
    ids = torch.tensor(rows, device=place)
    return embed(ids.t())
"""
APART_LOG = """\
Traceback (most recent call last):
  File "fields.py", line 16, in process
    return embed(ids.t())
  File "fields.py", line 11, in embed
    return encoder(ids)
RuntimeError: Expected object of backend CUDA but got backend CPU for argument #3 'index'
"""


def test_a_model_and_its_input_that_are_placed_apart_are_both_named(write_project):
    (finding,) = explain(APART_LOG, write_project({"fields.py": PLACED_APART}))
    assert (finding.location.line, finding.label) == (6, "`encoder` is placed here, on `device`")
    others = {related.location.line: related.message for related in finding.related}
    assert others[15] == "another suspect: `ids` is placed here, on `place`"
    assert others[4].endswith("the model's device follows the machine")
