"""A snapshot runs none of the program's code, holds on to nothing, and fits beside the run."""

import sys
from textwrap import dedent

import pytest
from tests.replay.test_resuming import SETUP, assert_resumes_exactly

from torchsleuth.probe.recording.memory import Memory

MB = 2**20

SPIES = """
import collections, enum
calls, armed = [], []
ASKED = '''__iter__ __len__ __getattribute__ __getattr__ __eq__ __hash__ __copy__ __deepcopy__
    __reduce__ __reduce_ex__ __getstate__ __getitem__ __bool__ __repr__ __contains__ __reversed__
    __instancecheck__ __subclasscheck__ keys values items copy getstate get_state'''.split()

def spying(base, **members):
    def spy(name):
        def method(self, *args):
            if armed:
                calls.append((base, name))
            if name == "__getattr__":
                raise AttributeError(args[0])
            return getattr(base, name)(self, *args)
        return method
    members.update({n: spy(n) for n in ASKED if getattr(base, n, None) or n == "__getattr__"})
    for name in ("maxlen", "nbytes", "name", "__class__", "bit_generator", "state"):
        if base is not type and base is not np.random.PCG64:
            members[name] = property(lambda self, name=name: calls.append(name) if armed else 0)
    members["__module__"] = __name__
    return (type if base is type else Meta)("Spy", (base,), members)

Meta = spying(type)
Thing, Slotted = spying(object), spying(object, __slots__=("part",))
Hidden = spying(object, __dict__=property(lambda self: calls.append("__dict__")))
class Colour(enum.Enum):
    RED = 1
    name = property(lambda self: calls.append("name"))
class Traced(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        calls.append(function)
        return super().__torch_function__(function, types, args, kwargs or {})

def things():
    bases = (list, tuple, set, frozenset, collections.deque)
    found = [spying(base)(range(size)) for base in bases for size in (3, 600)]
    for base in (dict, collections.OrderedDict):
        found += [spying(base)(dict.fromkeys(range(size))) for size in (3, 600)]
    found += [spying(random.Random)(), spying(np.random.RandomState)(), spying(str)("text")]
    found += [spying(np.random.Generator)(np.random.PCG64()), {Thing(): 1}, slice(Thing())]
    objects = np.empty(1, object)
    objects[0] = Thing()
    return [*found, objects, Thing(), Slotted(), Hidden(), Thing, Colour.RED,
            torch.ones(3).as_subclass(Traced)]

each, later = things(), things()
long_lists = [[thing] * 70 for thing in later]
grown = [thing for thing in each if issubclass(type(thing), list)]
weight = torch.ones(3, requires_grad=True)
calls.clear()
armed.append(True)
for step in range(30):
    weight.sum().backward()
    [list.append(one, step) for one in grown + long_lists]
    try:
        # A step that is lost has the snapshots written in mid-run.
        (weight * torch.ones(3 + (step == 20))).sum().backward()
    except RuntimeError:
        pass
print(calls)
"""


def test_no_code_of_the_programs_runs(any_project):
    training = any_project(SPIES)
    done = training.record()
    assert (done.stdout, done.stderr) == ("[]\n", "")
    assert training.recording.run.main.snapshots


def test_the_programs_modes_see_no_call_of_a_snapshots(project):
    training = project(
        """
        from torch.overrides import TorchFunctionMode
        from torch.utils._python_dispatch import TorchDispatchMode
        def seen(self, function, types, args=(), kwargs=None):
            frame = sys._getframe()
            while frame and not frame.f_code.co_filename.endswith("snapshots.py"):
                frame = frame.f_back
            if frame:
                print(function)
            return function(*args, **(kwargs or {}))
        class Functions(TorchFunctionMode): __torch_function__ = seen
        class Operators(TorchDispatchMode): __torch_dispatch__ = seen
        weight, table = torch.ones(3, requires_grad=True), torch.ones(10**5)
        with Functions(), Operators():
            for step in range(20):
                weight.sum().backward()
        """
    )
    assert training.record().stdout == ""
    assert training.recording.run.main.snapshots


def test_a_path_of_the_programs_is_asked_for_its_name_only_once(project):
    training = project(
        """
        class Remote:
            def __fspath__(self):
                print("downloading")
                return "data.txt"
        open(Remote()).close()
        """,
        data_txt="1",
    )
    assert training.record().stdout == "downloading\n"
    assert "data.txt" in training.recording.run.files


STATES = {
    "a list that shuffles itself": """
        class Buckets(list):
            def __iter__(self):
                random.shuffle(self)
                return super().__iter__()
        buckets, step = Buckets([i, i + 1] for i in range(0, 50, 2)), 0
        for epoch in range(5):
            for (x,) in DataLoader(data, batch_sampler=buckets):
                update(step, x, model, optimizer)
                step += 1
    """,
    "a long list of every kind of thing": """
        import collections, dataclasses, enum, pathlib
        Side = enum.Enum("Side", "LEFT RIGHT")
        class Slotted:
            __slots__ = ("row",)
        @dataclasses.dataclass
        class Example:
            file: pathlib.Path
            side: Side
            inner: Slotted
            counts: dict
        examples = []
        for i in range(100):
            inner = Slotted()
            inner.row = rows[i]
            counts = collections.defaultdict(int, {np.int64(i): np.float32(1j.imag)})
            examples.append(Example(pathlib.Path(str(i)), Side(i % 2 + 1), inner, counts))
        names = np.array([str(i) for i in range(100)])
        for step in range(100):
            random.shuffle(examples), np.random.shuffle(names)
            x = torch.stack([
                e.inner.row * int(e.file.name) * e.side.value + e.counts["none"] + int(names[0])
                for e in examples[:4]
            ])
            update(step, x / 100, model, optimizer)
    """,
    "a generator with state of its own": """
        class Counting(random.Random):
            count = 0
            def random(self):
                self.count += 1
                return self.count + super().random()
        source = Counting()
        for step in range(100):
            update(step, rows[:4] * source.random(), model, optimizer)
    """,
    "tensors of every layout": """
        table = nn.Embedding(9, 4, sparse=True)
        wide, halves = torch.zeros(3, 400_000), torch.zeros(2, 3, 4, 5, dtype=torch.bfloat16)
        turned, strided, grid = halves.permute(2, 0, 3, 1), wide[:, ::2], np.zeros((2, 200_000)).T
        for step in range(100):
            turned, strided[step % 3, step], grid[step, 1] = turned + 1, step, step
            table(torch.tensor([step % 9])).sum().backward()
            weights = torch.arange(200_000) / 10**5
            sums = [(strided * weights).sum(), torch.tensor(grid[:, 1] @ weights.numpy())]
            check(step, model, turned, table.weight.grad.to_dense(), *sums)
    """,
    "texts that the loop wrote": """
        history, phase, log = [], None, None
        for step in range(100):
            if step == 0:
                phase = {"name": "/".join(["warm", "up"])}
            log = log or {"file": f"{os.name}.log"}
            history.append({"line": f"step {step} on {os.name}"})
            texts = [phase["name"], log["file"], *(entry["line"] for entry in history)]
            update(step, rows[:4] * len("".join(texts)) / 100, model, optimizer)
    """,
}


@pytest.mark.parametrize("name", STATES)
def test_resumes_exactly(any_project, name):
    assert_resumes_exactly(any_project(SETUP + dedent(STATES[name])))


def test_nothing_in_a_long_list_is_kept_alive(project):
    training = project(
        """
        import collections, weakref
        weight, memory = torch.ones(1, requires_grad=True), collections.deque(maxlen=70)
        memory.extend((0, torch.ones(3)) for _ in range(70))
        for step in range(30):
            oldest = weakref.ref(memory[0][1])
            memory.append((step, torch.ones(3)))
            assert oldest() is None
            weight.sum().backward()
        """
    )
    assert training.record().returncode == 0
    assert training.recording.run.main.snapshots


def test_no_snapshot_is_taken_while_a_graph_is_captured(project):
    training = project(
        """
        weight, step = torch.ones(1, requires_grad=True), 0
        torch.cuda.is_initialized = lambda: True
        torch.cuda.is_current_stream_capturing = lambda: step >= 12
        for step in range(30):
            weight.sum().backward()
        """
    )
    training.record()
    assert max(snapshot.step for snapshot in training.recording.run.main.snapshots) == 12


@pytest.mark.cuda
def test_a_snapshot_takes_no_memory_on_a_gpu_and_spoils_no_graph(real_project):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")
    training = real_project(
        """
        weight = torch.ones(2**24, device="cuda", requires_grad=True)
        strided = torch.zeros(4096, 8192, device="cuda")[:, ::2]
        memory = [(step, torch.ones(2**12, device="cuda")) for step in range(70)]
        weight.grad, peaks = torch.zeros_like(weight), []
        for step in range(20):
            peaks.append(torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated())
            strided += 1
            memory = [*memory[1:], (step, torch.ones(2**12, device="cuda"))]
            weight.sum().backward()
            torch.cuda.reset_peak_memory_stats()
        small, side = torch.ones(8, device="cuda", requires_grad=True), torch.cuda.Stream()
        with torch.cuda.stream(side):
            small.sum().backward()
        with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=side):
            for step in range(12):
                small.sum().backward()
        print(max(peaks[1:]))
        """
    )
    done = training.record()
    assert done.returncode == 0 and "torchsleuth:" not in done.stderr, done.stderr
    assert int(done.stdout) <= 2 * MB
    assert training.recording.run.main.snapshots


NEAR_THE_LIMIT = """
import resource
torch.set_num_threads(1)
weight, buffer = torch.ones(8 * 2**20, requires_grad=True), np.zeros(4 * 2**20)
weight[0].backward()
status = dict(line.split(":") for line in open("/proc/self/status"))
limit = int(status["%s"].split()[0]) * 1024 + 420 * 2**20
resource.setrlimit(resource.%s, (limit, limit))
for step in range(13):
    weight[step].backward()
    buffer += 1
peak = torch.empty(400 * 2**20, dtype=torch.uint8)
raise ValueError("late")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("limit", [("VmSize", "RLIMIT_AS"), ("VmData", "RLIMIT_DATA")])
def test_snapshots_leave_room_for_a_later_peak_and_are_written_at_it(project, limit):
    training = project(NEAR_THE_LIMIT % limit)
    assert training.record().stderr.endswith("ValueError: late\n")
    assert len(training.recording.run.main.snapshots) == 2
    assert not list(training.root.rglob("*.part"))


@pytest.mark.parametrize(
    ("group", "mount", "files"),
    [
        pytest.param(
            "0::/job/step",
            "/ {} rw - cgroup2 cgroup2 rw",
            {
                "job/step/memory.max": "max",
                "job/memory.max": 900 * MB,
                "job/memory.current": 800 * MB,
                "job/memory.stat": f"anon 1\ninactive_file {100 * MB}",
            },
            id="v2, set on a parent",
        ),
        pytest.param(
            "4:cpu,memory:/docker/1f/inner\n0::/",
            "/docker/1f {} rw shared:1 - cgroup cgroup rw,cpu,memory",
            {
                "memory.limit_in_bytes": 2**63 - 4096,
                "inner/memory.limit_in_bytes": 900 * MB,
                "inner/memory.usage_in_bytes": 700 * MB,
            },
            id="v1, inside a container",
        ),
    ],
)
def test_a_control_groups_limit_and_use_count(write_project, group, mount, files):
    root = write_project({f"groups/{name}": f"{text}\n" for name, text in files.items()})
    (root / "self").mkdir()
    (root / "self/cgroup").write_text(group + "\n")
    (root / "self/mountinfo").write_text(f"36 27 0:32 {mount.format(root / 'groups')}\n")
    (root / "meminfo").write_text("MemAvailable:   1048576 kB\n")
    assert Memory(str(root)).room() == (900 * MB, 200 * MB, True)
    (root / "meminfo").write_text("MemAvailable:   1024 kB\n")
    assert Memory(str(root)).room().free == MB
