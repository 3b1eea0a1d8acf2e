from collections.abc import Iterator
from itertools import islice, takewhile

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Number, Span, Tensor, is_none
from torchsleuth_rules.devices.programs import HEAD
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.blame import assuming
from torchsleuth_rules.support.calls import calls_in, given_to, method_owner
from torchsleuth_rules.support.dataflow import last_name
from torchsleuth_rules.support.names import LOADER_PASS
from torchsleuth_rules.support.places import span_at
from torchsleuth_rules.support.wording import code

LOADING = (
    HEAD
    + """

class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.ones(3){move}


model = nn.Linear(3, 1).to(device)
for x in torch.utils.data.DataLoader(Samples(), batch_size=2, num_workers={workers}):
    model(x.to(device))
"""
)
START_METHODS = ("multiprocessing.set_start_method", "torch.multiprocessing.set_start_method")


class CudaInForkedWorker(Rule):
    """A forked worker process uses CUDA.

    A CUDA context does not survive `fork`, which is how `DataLoader` starts its workers on
    Linux. A dataset or collate function that moves tensors to the GPU therefore fails as soon
    as `num_workers` is above 0.
    """

    name = "cuda-in-forked-worker"
    advice = (
        "Return CPU tensors from the dataset, and move each batch in the training loop.",
        "If the worker really needs the GPU, pass `multiprocessing_context='spawn'` to the loader.",
    )
    signatures = (
        Signature("Cannot re-?initialize CUDA in forked subprocess"),
        Signature("initialization error", frame="_?worker_?loop", priority=1),
    )
    examples = (
        Example(
            bad=LOADING.format(move=".to(device)", workers=1),
            fixed=LOADING.format(move="", workers=1),
            raises="Cannot re-initialize CUDA",
            needs_cuda=True,
            near_misses=(LOADING.format(move=".to(device)", workers=0),),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for draw in facts.operations(LOADER_PASS):
            workers, context = draw.number("num_workers"), draw.value("multiprocessing_context")
            if workers is None or workers.low < 1 or not (context is None or is_none(context)):
                continue
            use = next(filter(_uses_cuda, _in_worker(draw)), None)
            if use and draw.layer and not any(facts.references(START_METHODS)):
                yield self._finding(use, draw.layer.span, workers)

    def _finding(self, use: Operation, loader: Span, workers: Number) -> Finding:
        in_main = edits.make_fix(
            "Load in the main process",
            arguments.set_argument(loader, "num_workers", "0", 5),
            assumption="loading is fast enough without workers",
        )
        return self.finding(
            _message(use.span) + assuming(workers.origins),
            use.location,
            raised_at=use.location,
            label="runs in a worker",
            related=[Related(loader.location, "this loader forks its workers")],
            fixes=[_leave_on_cpu(use.span), in_main],
        )

    def diagnose(self, failure: Failure) -> Finding:
        if failure.suspects:
            return failure.suspects[0]
        moves = list(filter(_leave_on_cpu, calls_in(span_at(failure.facts, failure.site))))
        move = moves[0] if len(moves) == 1 else None
        return self.finding(
            _message(move),
            move.location if move else failure.site,
            certainty="likely" if move else "unknown",
            fixes=[_leave_on_cpu(move)] if move else [],
        )


def _message(use: Span | None) -> str:
    subject = f"{code(use)} uses CUDA" if use else "CUDA is used"
    return f"{subject} in a forked worker process, which cannot start it again"


def _in_worker(draw: Operation) -> Iterator[Operation]:
    """Yields the operations that the dataset and the collate function run for a batch."""
    later = islice(draw.trace.operations, draw.order + 1, None)
    inside = takewhile(lambda operation: operation.context.within("loading"), later)
    return (o for o in inside if o.span != draw.span and draw.context.implies(o.context))


def _uses_cuda(operation: Operation) -> bool:
    result = operation.result
    return isinstance(result, Tensor) and result.device is not None and result.device.kind == "cuda"


def _leave_on_cpu(call: Span) -> Fix | None:
    name, given, owner = last_name(call.node), given_to(call), method_owner(call)
    is_move = name == "cuda" or (name == "to" and len(given) == 1 and "torch." not in given[0].text)
    if is_move and owner:
        change = edits.unwrap(call, owner.node)
    else:
        change = arguments.remove_argument(call, "device")
    return edits.make_fix(
        "Leave it on the CPU", change, assumption="the training loop moves each batch to the GPU"
    )
