"""Whole programs that were written for CUDA."""

import pytest

SIMULATED = "simulated-cuda"

TRAINING = """
torch.manual_seed(0)
device = torch.device({device})
model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3)).to(device)
optimizer = torch.optim.Adam(model.parameters())
data = torch.utils.data.TensorDataset(torch.randn(16, 4), torch.randint(3, (16,)))
for x, y in torch.utils.data.DataLoader(data, 4, shuffle=True, pin_memory=device.type == "cuda"):
    loss = F.cross_entropy(model(x.to(device, non_blocking=True)), y.to(device))
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
weight = model[0].weight
tensors = (weight, weight.grad, optimizer.state[weight]["exp_avg"], model[1].running_mean)
result = [round(loss.item(), 5), [str(tensor.device) for tensor in tensors]]
"""


def result_of(prober, program, device=SIMULATED):
    run = prober.run(program, device, inspect=False)
    assert run.error is None, run.traceback
    return run.result


@pytest.mark.parametrize(("device", "reported"), [(SIMULATED, "cuda:0"), ("cpu", "cpu")])
def test_training_gives_the_numbers_of_a_cpu(any_prober, device, reported):
    loss, _ = result_of(any_prober, TRAINING.format(device="'cpu'"), None)
    assert result_of(any_prober, TRAINING.format(device="'cuda'"), device) == [loss, [reported] * 4]


def test_optimizer_state_left_on_the_cpu_fails(any_prober):
    program = """
        model = nn.Linear(2, 2)
        optimizer = torch.optim.Adagrad(model.parameters())
        model.cuda()(torch.ones(1, 2).cuda()).sum().backward()
        optimizer.step()
    """
    assert "same device" in any_prober.run(program, SIMULATED, inspect=False).error


def test_checkpoints_remember_their_device(any_prober):
    program = """
        torch.save({"g": torch.ones(2).cuda(), "c": torch.ones(2)}, "state.pt")
        places = (None, "cpu", "cuda", lambda data, _: data, lambda data, _: data.cuda())
        loaded = [torch.load("state.pt", map_location=place) for place in places]
        result = [[state[key].is_cuda for key in "gc"] for state in loaded]
    """
    assert result_of(any_prober, program) == [
        [True, False],
        [False, False],
        [True, True],
        [False, False],
        [True, True],
    ]


def test_the_cpu_loads_a_cuda_checkpoint(any_prober):
    program = """
        from torchsleuth.probe import devices
        torch.save(torch.ones(2).cuda(), "state.pt")
        devices.install("cpu")
        result = [str(torch.load("state.pt").device), torch.cuda.is_available()]
        result.append(devices.cuda_requested())
    """
    assert result_of(any_prober, program) == ["cpu", False, True]


def test_uninstalling_restores_torch(prober):
    program = """
        from torchsleuth.probe import devices
        before = (torch.cuda.is_available, torch.Generator, torch.autocast.__init__)
        devices.install("simulated-cuda")
        moved = torch.ones(1).cuda()
        devices.uninstall()
        after = (torch.cuda.is_available, torch.Generator, torch.autocast.__init__)
        result = [before == after, moved.is_cuda, torch.overrides.has_torch_function((moved,))]
    """
    assert result_of(prober, program, None) == [True, False, False]


def test_mixed_precision_runs_and_keeps_its_rules(prober):
    program = """
        model, x = nn.Linear(4, 1).cuda(), torch.ones(2, 4, device="cuda")
        optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler("cuda")
        with torch.autocast("cuda"):
            output = model(x)
            try:
                F.binary_cross_entropy(output.sigmoid(), torch.ones_like(output))
            except RuntimeError as error:
                refusal = str(error)
        scaler.scale(output.float().mean() / 1e3).backward()
        before = model.bias.item()
        scaler.step(optimizer)
        scaler.update()
        result = [str(output.dtype), scaler.is_enabled(), model.bias.item() != before]
        result += ["unsafe to autocast" in refusal, torch.is_autocast_enabled()]
    """
    assert result_of(prober, program) == ["torch.float16", True, True, True, False]


def test_what_runs_inside_a_backward_pass_raises_no_false_alarm(prober):
    program = """
        from torch.utils.checkpoint import checkpoint

        class Scale(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.device = x.device
                return x * 2

            @staticmethod
            def backward(context, gradient):
                return gradient * torch.full((4,), 2.0, device=context.device)

        model, seen = nn.Linear(4, 4).cuda(), []
        model.register_full_backward_hook(lambda _, inputs, outputs: seen.append(outputs[0]))
        x = torch.ones(2, 4, device="cuda", requires_grad=True)
        x.register_hook(seen.append)
        for reentrant in (True, False):
            def block(x):
                return F.dropout(model(x)) + torch.ones(4, device=x.device)
            Scale.apply(checkpoint(block, x, use_reentrant=reentrant)).sum().backward()
        seen += torch.autograd.grad(model(x).sum(), x, create_graph=True)
        result = {str((gradient * x).device) for gradient in seen} == {"cuda:0"}
    """
    assert result_of(prober, program) is True


def test_threads_and_default_devices(prober):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        made = [ThreadPoolExecutor().submit(lambda: torch.ones(1).cuda()).result()]
        with torch.device("cuda"):
            made += [nn.Linear(1, 1).weight, torch.ones(1, device="cpu")]
        with torch.cuda.device(1):
            made += [torch.ones(1), torch.ones(1).cuda()]
        result = [str(tensor.device) for tensor in made] + [repr(made[0])]
    """
    printed = "tensor([1.], device='cuda:0')"
    assert result_of(prober, program) == ["cuda:0", "cuda:0", "cpu", "cpu", "cuda:1", printed]


def test_the_legacy_constructor_follows_the_default_type(any_prober):
    program = """
        torch.set_default_tensor_type("torch.cuda.FloatTensor")
        made = [torch.Tensor([1.0]), torch.normal(0, 1, (2,)), torch.FloatTensor([1.0])]
        torch.set_default_tensor_type("torch.FloatTensor")
        result = [tensor.is_cuda for tensor in (*made, torch.Tensor(2))]
    """
    assert result_of(any_prober, program) == [True, True, False, False]


EVERYDAY = """
from torch.nn.attention import SDPBackend, sdpa_kernel
x = torch.ones(2, 4, device="cuda", requires_grad=True)
assert 3 % torch.cuda.device_count() == 0
with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
    F.scaled_dot_product_attention(x[None], x[None], x[None])
with torch.accelerator.device_index(0):
    torch.accelerator.current_stream().wait_stream(torch.Stream())
    x.record_stream(torch.cuda.current_stream())
    torch.Event(enable_timing=True).record()
assert torch.accelerator.max_memory_allocated() == 0
torch.cuda.random.set_rng_state(torch.cuda.random.get_rng_state())
lazy = nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d()).cuda()
torch.jit.save(torch.jit.script(nn.Linear(4, 4)), "script.pt")
torch.jit.load("script.pt", map_location="cuda")(lazy(x)) + x
result = x.numpy(force=True).tolist()
"""


@pytest.mark.parametrize("device", [SIMULATED, "cpu"])
def test_everyday_calls_need_no_gpu(prober, device):
    assert result_of(prober, EVERYDAY, device) == [[1.0] * 4] * 2


def test_only_the_program_is_told_of_a_cuda_release(any_prober):
    program = """
        from torchsleuth.probe import devices
        real = torch.version.cuda
        devices.install("simulated-cuda")
        library = compile("torch.version.cuda", "/site-packages/kernels.py", "eval")
        result = [float(torch.version.cuda) > 9, eval(library) == real]
        devices.uninstall()
        result.append(torch.version.cuda == real)
    """
    assert result_of(any_prober, program, None) == [True, True, True]


def test_the_cpu_claims_a_gpu_only_to_a_program_that_would_give_up(prober):
    program = """
        import sys
        from torchsleuth.probe import devices
        result = ["cuda" if torch.cuda.is_available() else "cpu"]
        if not torch.cuda.is_available():
            result.append(devices.cuda_requested())
        assert not torch.cuda.is_available()
        assert torch.cuda.is_available(), "needs a GPU"
        if len(result) and not torch.cuda.is_available():
            raise SystemError("needs a GPU")
        if torch.cuda.is_available():
            result.append(devices.cuda_requested())
        else:
            sys.exit(1)
    """
    assert result_of(prober, program, "cpu") == ["cpu", False, True]


def test_asking_for_a_real_gpu_leaves_the_driver_alone(prober):
    program = """
        from torchsleuth.probe import devices
        asked, result, torch.version.cuda = [], [], "12.8"
        for answer in (True, False):
            torch.cuda.is_available = lambda: asked.append("here") or answer
            result.append(devices.cuda_problem())
        result.append(asked)
    """
    assert result_of(prober, program, None) == [None, "torch finds no usable CUDA device", []]


GRAPHED = """
torch.manual_seed(0)
model = nn.Linear(4, 1).cuda()
optimizer = torch.optim.Adam(model.parameters(), 0.1, capturable=True)
x = torch.ones(2, 4, device="cuda")

def step():
    optimizer.zero_grad()
    loss = model(x).pow(2).mean()
    loss.backward()
    optimizer.step()
    return loss

step()
graph, result = torch.cuda.CUDAGraph(), []
if {captures}:
    with torch.cuda.graph(graph):
        loss = step()
for value in range(3):
    x.fill_(value)
    loss = (graph.replay() or loss) if {captures} else step()
    result.append(loss.item())
"""


@pytest.mark.parametrize("device", [SIMULATED, "cpu"])
def test_a_graph_trains_as_its_steps_would(prober, device):
    plain, graphed = (result_of(prober, GRAPHED.format(captures=c), device) for c in (False, True))
    assert graphed == plain and len(set(plain)) == 3


WORKERS = """
class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return torch.ones(1).cuda()

{before}
result = [batch.is_cuda for batch in torch.utils.data.DataLoader(Samples(), {options})]
"""


@pytest.mark.parametrize(
    ("before", "options", "error"),
    [
        ("torch.ones(1).cuda()", "num_workers=1", "Cannot re-initialize CUDA in forked subprocess"),
        ("torch.ones(1).cuda()", "num_workers=0", None),
        ("", "num_workers=1", None),
        ("", "pin_memory=True", "cannot pin 'torch.cuda.FloatTensor'"),
    ],
)
def test_cuda_in_a_data_set(any_prober, before, options, error):
    run = any_prober.run(WORKERS.format(before=before, options=options), SIMULATED, inspect=False)
    assert error in run.error if error else run.result == [True, True], run.traceback


def test_a_distributed_model_moves_its_inputs(prober):
    program = """
        import os
        group = "file://" + os.path.abspath("group")
        torch.distributed.init_process_group("nccl", group, rank=0, world_size=1)
        model = nn.parallel.DistributedDataParallel(nn.Linear(2, 1).cuda(), device_ids=[0])
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(2):
            loss = model(torch.ones(3, 2)).sum()
            loss.backward()
            optimizer.step()
        torch.distributed.all_reduce(loss.detach())
        result = str(loss.device)
    """
    assert result_of(prober, program) == "cuda:0"


def test_errors_show_no_frame_of_the_probe(any_prober):
    run = any_prober.run("F.linear(torch.ones(2), torch.ones(2, 2).cuda())", SIMULATED)
    assert "same device" in run.error
    assert "torchsleuth/probe" not in run.traceback


def test_batches_from_workers_arrive_in_inference_mode(prober):
    program = """
        loader = torch.utils.data.DataLoader(torch.ones(2, 1), num_workers=1)
        with torch.inference_mode():
            result = [batch.cuda().item() for batch in loader]
    """
    run = prober.run(program, SIMULATED)
    assert run.result == [1.0, 1.0], run.traceback
