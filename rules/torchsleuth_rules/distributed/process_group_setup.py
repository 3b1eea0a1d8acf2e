from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Edit, Finding, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Span
from torchsleuth_rules.distributed.programs import JOIN, ONE_RANK
from torchsleuth_rules.distributed.wrappings import DDP, calls_named
from torchsleuth_rules.support import arguments, edits, places, statements
from torchsleuth_rules.support.calls import expects_an_error
from torchsleuth_rules.support.wording import callee, code

_JOINING = "init_process_group"
_WRAP = "model = DistributedDataParallel(nn.Linear(2, 2))\n"
_NEED_A_GROUP = ("get_rank", "barrier", "all_reduce", "broadcast", "all_gather")
_FLAG = "--local_rank"
_ADVICE = {
    "missing": (
        "Call `init_process_group` in every process before anything distributed, and start the "
        "script with `torchrun`.",
        "For one process, keep distributed calls under `if torch.distributed.is_initialized()`.",
    ),
    "synced": ("Use `BatchNorm` in place of `SyncBatchNorm` when there is only one process.",),
    "variable": (
        "Start the script with `torchrun --nproc_per_node N`, which sets it. With `spawn`, pass "
        "`rank` and `world_size`, and set `MASTER_ADDR` and `MASTER_PORT` yourself.",
    ),
    "twice": ("Join once: Lightning, accelerate and transformers' `Trainer` do it for you.",),
    "port": ("End the earlier run, or choose another port, as in `torchrun --master_port 29501`.",),
    "gpu": (
        "Call `torch.cuda.set_device(local_rank)` before any collective, and start no more ranks "
        "on a machine than it has GPUs.",
    ),
    "flag": ("Or start it with `torchrun`, which passes no flag, and read `LOCAL_RANK` instead.",),
}
_MESSAGES = {
    "variable": "`{variable}` is not set: the script was not started by a distributed launcher",
    "twice": "this process has already joined its process group",
    "port": "the port that the ranks meet on is taken, most often by an earlier run",
    "gpu": "two ranks use the same GPU",
}


class ProcessGroupSetup(Rule):
    """The processes of a distributed run cannot form their group, or use it before they have.

    Each process must call `init_process_group` once, before it wraps a model, builds a
    `DistributedSampler` or asks for its rank. That call reads variables which `torchrun` sets. The
    older `torch.distributed.launch` passes a flag too, which since torch 2.0 is spelled
    `--local-rank` and no longer `--local_rank`.
    """

    name = "process-group-setup"
    signatures = (
        Signature("(?P<missing>Default process group (?:has not been|is not) initialized)"),
        Signature(r"env:// rendezvous: environment variable (?P<variable>\w+) expected"),
        Signature(r"^'(?P<variable>(?:LOCAL_)?(?:RANK|WORLD_SIZE))'$", exception="KeyError"),
        Signature("(?P<twice>initialize the default process group twice)"),
        Signature("(?P<port>server socket has failed to (?:listen|bind).{0,300}already in use)"),
        Signature("(?P<port>Address already in use)", frame="rendezvous|init_process_group"),
        Signature("(?P<gpu>Duplicate GPU detected)", priority=1),
        Signature("unrecognized arguments: (?P<flag>--local[-_]rank)", priority=2),
    )
    examples = (
        Example(
            bad=ONE_RANK + _WRAP + JOIN,
            fixed=ONE_RANK + JOIN + _WRAP,
            raises="Default process group has not been initialized",
            near_misses=(f"{ONE_RANK}if dist.is_initialized():\n    {_WRAP}{JOIN}",),
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        """Reports an early use only if the script joins later. Otherwise a library may have."""
        for joining in facts.operations(f"torch.distributed.{_JOINING}")[:1]:
            early = next(filter(_needs_a_group, joining.trace.operations[: joining.order]), None)
            is_known = joining.trace.is_script and joining.context.sure
            if early and is_known and not expects_an_error(early.span):
                yield self._too_early(early.span, joining.span)

    def diagnose(self, failure: Failure) -> Finding | None:
        details = failure.details
        if "flag" in details:
            return self._unknown_flag(failure)
        if "missing" not in details:
            kind = next(kind for kind in _MESSAGES if kind in details)
            return self.finding(
                _MESSAGES[kind].format(**details), failure.site, advice=_ADVICE[kind]
            )
        if failure.suspects:
            return failure.suspects[0]
        joinings = list(calls_named(failure.facts, _JOINING, _JOINING))
        synced = list(
            calls_named(failure.facts, "SyncBatchNorm", "SyncBatchNorm|convert_sync_\\w+")
        )
        frames = failure.incident.frames
        if any("batchnorm" in frame.path for frame in frames):
            return self.finding(
                "`SyncBatchNorm` needs a process group, and this process has joined none",
                synced[0].location if synced else failure.site,
                certainty="likely" if len(synced) == 1 else "unknown",
                advice=_ADVICE["synced"],
            )
        return self.finding(
            "this needs a process group, and this process has joined none",
            failure.site,
            related=[Related(call.location, "this had not run by then") for call in joinings[:2]],
            advice=_ADVICE["missing"],
        )

    def _too_early(self, early: Span, joining: Span) -> Finding:
        first, second = places.statement_of(early), places.statement_of(joining)
        moved: tuple[edits.Edits, ...] = ()
        if first and second and second.node in (block := statements.block_of(first)):
            between = block[block.index(first.node) : block.index(second.node)]  # type: ignore[arg-type]
            if not _prepares(between, second):
                text = ast.unparse(second.node) if "\n" in second.text else second.text
                moved = (statements.insert_before(first, text), statements.delete_statement(second))
        return self.finding(
            f"{callee(early)} needs the process group, which is only joined later",
            early.location,
            severity="error",
            raised_at=early.location,
            related=[Related(joining.location, "it is joined here")],
            fixes=[edits.make_fix("Join first", *moved, assumption="nothing between prepares it")],
            advice=_ADVICE["missing"][:1] * (not moved),
        )

    def _unknown_flag(self, failure: Failure) -> Finding:
        flag = failure.details["flag"]
        other = _FLAG if flag != _FLAG else "--local-rank"
        script = failure.incident.message.partition(":")[0]
        declared = [
            given
            for call in calls_named(failure.facts, other, "add_argument")
            if (given := arguments.argument(call, "", 0)) and given.text.strip("'\"") == other
        ]
        declared = [given for given in declared if given.file.path.endswith(script)] or declared
        spelled = (
            f", and the script knows only {code(other)}" if declared else ", which the script lacks"
        )
        parsers = () if declared else calls_named(failure.facts, "parse_args", "parse_args")
        parsing = [call for call in parsers if call.file.path.endswith(script)]
        place = [*declared, *parsing, None][0]
        change: edits.Edits = ()
        if declared:
            quote = declared[0].text[0]
            change = (Edit(places.end_of(declared[0].location), f", {quote}{flag}{quote}"),)
        return self.finding(
            f"the launcher passes {code(flag)}{spelled}",
            place.location if place else failure.site,
            certainty="likely" if len(declared) == 1 else "unknown",
            fixes=[
                edits.make_fix("Accept both spellings", change, assumption="the launcher stays")
            ],
            advice=_ADVICE["flag"],
        )


def _needs_a_group(operation: Operation) -> bool:
    word, context = operation.name.rpartition(".")[2], operation.context
    is_collective = operation.name == f"torch.distributed.{word}" and word in _NEED_A_GROUP
    is_sampler = "DistributedSampler" in operation.name and len(operation.operands) == 1
    is_exposed = context.sure and not context.within("try", "assumed")
    return is_exposed and (operation.name == DDP or is_collective or is_sampler)


def _prepares(between: list[ast.stmt], joining: Span) -> bool:
    """Whether the statements use `environ`, or set a name that the joining call reads."""
    read = {node.id for node in ast.walk(joining.node) if isinstance(node, ast.Name)}
    nodes = [node for statement in between for node in ast.walk(statement)]
    bound = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    return bool(read & bound) or any(getattr(node, "attr", "") == "environ" for node in nodes)
