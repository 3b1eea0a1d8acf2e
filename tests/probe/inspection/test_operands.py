"""The failing operation, its operands, and where they came from."""

import pytest
from tests.support.origins import path_back, reaching


def lines(origins):
    return [origin.location.line for origin in origins]


CLASSIFIER = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--classes", type=int, default=5)  # flag
args = parser.parse_args([])
model = nn.Sequential(nn.Linear(3, 4), nn.Sequential(nn.Linear(4, args.classes)))  # model
criterion = nn.CrossEntropyLoss()
model.to({device!r})
grades = torch.tensor([0, 2, 1, 4], device={device!r})  # grades
labels = grades + 1  # shift
scores = model(torch.ones(4, 3, device={device!r}))
é = criterion(scores, labels.view(-1))  # loss
"""


def check_class_target(run):
    seen = run.observation
    assert (seen.exception, seen.operation, seen.limits[1:]) == ("IndexError", "cross_entropy", ())
    site = seen.site
    assert (site.path, site.line, site.column) == ("train.py", run.line("loss"), 5)
    assert seen.expression == "criterion(scores, labels.view(-1))"
    target = seen.operand("target")
    assert (target.expression, target.shape, target.dtype) == ("labels.view(-1)", (4,), "int64")
    violation = seen.violation
    assert (violation.kind, violation.low, violation.high) == ("class-target", 0, 4)
    assert [(element.index, element.value) for element in violation.elements] == [((3,), 5)]
    assert violation.histogram == ((1, 1), (2, 1), (3, 1), (5, 1))
    assert lines(path_back(target, reaching(5)))[-1] == run.line("shift")
    head = seen.operand("input").origin.layer
    assert (head.name, head.constructor) == ("1.0", "nn.Linear(4, args.classes)")
    (flag,) = (setting for setting in seen.settings if setting.name == "classes")
    assert (flag.value, flag.is_default, flag.location.line) == (5, True, run.line("flag"))


@pytest.mark.parametrize("device", [None, "simulated-cuda"])
def test_a_class_target(any_prober, device):
    run = any_prober.run(CLASSIFIER.format(device="cuda" if device else "cpu"), device)
    check_class_target(run)
    assert run.observation.operand("target").device == ("cuda:0" if device else "cpu")
    assert "torchsleuth/probe" not in run.traceback


@pytest.mark.cuda
def test_a_class_target_on_cuda(cuda_prober):
    check_class_target(cuda_prober.run(CLASSIFIER.format(device="cuda"), "cuda"))


CALLS = [
    "F.cross_entropy(x, i)",
    "F.cross_entropy(x, i, ignore_index=-1)",
    "F.nll_loss(x, i)",
    "F.embedding(i, x)",
    "F.binary_cross_entropy(i / 2.0, torch.ones_like(x[0]))",
    "F.one_hot(i, 3)",
    "x.index_select(1, i)",
    "torch.gather(x, 0, i[None])",
    "x.clone().scatter_(1, i[None], 1.0)",
    "x.clone().index_fill_(0, i, 1.0)",
    "x.take(i * 3)",
    "x[i]",
    "x[None, ..., i]",
    "x[x[0] > 0, i]",
]
VALUES = [[0, 1, 2], [0, 3, 1], [-1, 0, 0], [-3, 0, 0], [0, -4, 0], [-100, 0, 0]]
COMPARISON = """
x, result = torch.ones(3, 3, device={device!r}), []
inspector.tracker.checks_cpu_operands = {checking}
for call in {calls}:
    for values in {values}:
        i = torch.tensor(values, device={device!r})
        try:
            eval(call).sum().item()
            result.append([call, values, "passes"])
        except (IndexError, RuntimeError) as error:
            found = "violation" in inspector.describe(error)
            result.append([call, values, found])
"""


def verdicts(prober, device, checking):
    program = COMPARISON.format(device=device, checking=checking, calls=CALLS, values=VALUES)
    return prober.run(program, "cuda" if device == "cuda" else None).result


def test_the_checks_made_for_cuda_raise_exactly_where_a_cpu_does(prober):
    native = verdicts(prober, "cpu", checking=False)
    assert verdicts(prober, "cpu", checking=True) == native
    assert {verdict[-1] for verdict in native} == {"passes", True}


@pytest.mark.cuda
def test_bad_operands_never_reach_a_cuda_kernel(cuda_prober):
    # One device-side assert would make every later call fail.
    assert verdicts(cuda_prober, "cuda", False) == verdicts(cuda_prober, "cpu", False)


def test_a_dtype_is_traced_through_numpy(any_prober):
    run = any_prober.run("""
        mean = np.array([1.0, 2.0])  # mean
        raw = np.ones((3, 2), dtype=np.float32)
        features = raw - mean  # features
        x = torch.from_numpy(features)  # converted
        layer = nn.Linear(2, 1)  # layer
        layer(x.relu()[:2])
    """)
    seen = run.observation
    first = path_back(seen.operand("input"), lambda origin: origin.dtype == "float64")[-1]
    assert (first.operation, first.location.line) == ("from_numpy", run.line("converted"))
    assert [entry.name for entry in first.definitions] == ["features", "raw", "mean"]
    assert seen.operand("weight").origin.location.line == run.line("layer")


def test_a_write_through_a_view_is_part_of_the_history(any_prober):
    run = any_prober.run("""
        ids = torch.zeros(2, 2, dtype=torch.long)
        ids[0].fill_(-1)  # padded
        nn.Embedding(3, 1)(ids)
    """)
    path = path_back(run.observation.operand("input"), reaching(-1))
    assert lines(path)[-1] == run.line("padded")


def test_a_legacy_constructor_is_found_in_the_text(any_prober):
    run = any_prober.run("""
        ids = torch.LongTensor([1, 7])  # made
        nn.Embedding(3, 1)(ids.view(1, 2))
    """)
    assert lines(path_back(run.observation.operand("input")))[-1] == run.line("made")


def test_a_layer_in_a_plain_list(any_prober):
    program = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks = [nn.Sequential(nn.Linear(2, 2))]  # list

            def forward(self, x):
                return self.blocks[0](x)

        Net().cuda()(torch.ones(2).cuda())
    """
    run = any_prober.run(program, "simulated-cuda")
    layer = run.observation.layer
    assert (layer.type, layer.registered, layer.moved_at) == ("Linear", False, None)
    assert (layer.holder.name, layer.holder.location.line) == ("self.blocks", run.line("list"))


LOADER = """
class Reviews(torch.utils.data.Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        tokens = torch.zeros({length}, dtype=torch.long)  # tokens
        return {{"tokens": tokens, "label": 7 if index == 33 else 0}}  # sample

data = torch.utils.data.Subset(Reviews(), range(20, 40))
for batch in torch.utils.data.DataLoader(data, 10, num_workers={workers}):  # loader
    F.cross_entropy(batch["tokens"].float(), batch["label"].view(-1))
"""


@pytest.mark.parametrize("workers", [0, 1])
def test_a_bad_value_is_traced_to_its_sample(any_prober, workers):
    run = any_prober.run(LOADER.format(length=3, workers=workers))
    seen = run.observation
    sample = path_back(seen.operand("target"), reaching(7))[-1].sample
    assert (sample.dataset, sample.index, sample.position) == ("Reviews", "33", 3)
    assert sample.location.line == run.line("sample")
    fields = {field.name: field.shape for field in seen.batch.fields}
    assert fields == {"['tokens']": (10, 3), "['label']": (10,)}
    assert (seen.batch.size, seen.batch.loader.line) == (10, run.line("loader"))


@pytest.mark.parametrize("workers", [0, 1])
def test_samples_that_cannot_be_collated(any_prober, workers):
    run = any_prober.run(LOADER.format(length="2 if index == 24 else 3", workers=workers))
    seen = run.observation
    (odd,) = (sample for sample in seen.batch.samples if sample.fields[0].shape == (2,))
    assert odd.index == "24"
    assert lines(path_back(odd.fields[0]))[-1] == run.line("tokens")
    assert [location.line for location in seen.stack] == [run.line("loader")]


def test_operands_are_read_from_frames_while_the_inspector_is_off(any_prober):
    run = any_prober.run("""
        inspector.stop()
        labels = torch.tensor([9])
        nn.CrossEntropyLoss()(torch.ones(1, 3), labels)
    """)
    seen = run.observation
    assert (seen.operation, seen.operand("target").expression) == ("cross_entropy", "labels")
    assert seen.violation.elements[0].value == 9
    assert "inspector was off" in seen.limits[0]


def test_memory_is_listed_by_line(any_prober):
    run = any_prober.run("""
        weight, kept = torch.ones(200, 200, requires_grad=True), 0
        for _ in range(5):
            hidden = weight.exp()  # hidden
            kept = kept + hidden.sum()
        torch.empty(1 << 50)
    """)
    largest = run.observation.memory[0]
    assert (largest.location.line, largest.count) == (run.line("hidden"), 5)
    assert (largest.size, largest.shape) == (5 * 200 * 200 * 4, (200, 200))
