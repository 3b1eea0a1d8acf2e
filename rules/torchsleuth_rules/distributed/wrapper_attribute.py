from __future__ import annotations

import ast
from collections.abc import Iterator

from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Finding, Fix, Related
from torchsleuth.source.facts import Facts, Operation, Scope
from torchsleuth.source.values import Span
from torchsleuth.source.values.modules import OPAQUE
from torchsleuth_rules.distributed import wrapper_fixes
from torchsleuth_rules.distributed.programs import training
from torchsleuth_rules.distributed.wrappings import DATA_PARALLEL, DDP, FRAMEWORKS, wrappings
from torchsleuth_rules.support import edits, places
from torchsleuth_rules.support.blame import assuming
from torchsleuth_rules.support.calls import called, expects_an_error
from torchsleuth_rules.support.dataflow import follow, last_name
from torchsleuth_rules.support.scopes import assigned_values
from torchsleuth_rules.support.wording import code

_MISSING = "Module.__getattr__"
_LOSS = "    def loss(self, x):\n        return self(x).square().mean()"
_WIDTH = "model(x).sum() / model{}.head.in_features"
_PLAIN = training(loss=_WIDTH.format(".module"), model="Net()")
# Attributes of every module or of either wrapper that the interpreter does not model.
_OWN = {
    *("T_destination", "call_super_init", "compile", "dump_patches", "extra_repr", "ipu", "mtia"),
    *("get_extra_state", "set_extra_state", "set_submodule", "share_memory", "to_empty", "xpu"),
    *("batched_grad_copy", "device", "device_ids", "device_mesh", "device_type", "dim", "gather"),
    *("find_unused_parameters", "forward_sync_buffers", "gradient_as_bucket_view", "logger"),
    *("is_multi_device_module", "mixed_precision", "module", "modules_buffers", "no_sync"),
    *("named_module_buffers", "output_device", "parallel_apply", "parameters_to_ignore"),
    *("process_group", "reducer", "replicate", "scatter", "skip_all_reduce_unused_params"),
    *("src_device_obj", "static_graph", "to_kwargs", "use_side_stream_for_tensor_copies"),
    "will_sync_module_buffers",
}
_OWN_STARTS = ("_", "register_", "broadcast_", "bucket_", "join", "require_")
_HOLDERS = {"", "args", "self", "torch", "dist", "distributed", "os", "environ"}
_WRAPPING_WORDS = ("prepare", "Fabric", "deepspeed", "Trainer", "fsdp", "apex")


class WrapperAttribute(Rule):
    """A model is used as if its data-parallel wrapper were not there, or were when it is not.

    `DataParallel` and `DistributedDataParallel` keep the model in `.module`, and pass on only
    calls. Its other methods, layers and settings are reached through `.module`, which in turn does
    not exist when the model has not been wrapped.

    What computes the loss is the exception. `DistributedDataParallel` averages gradients only after
    a call of the wrapper itself, so with `model.module.loss(...)` nothing fails, and each rank
    trains a model of its own. That is `ranks-diverge`, and is never offered as a fix.
    """

    name = "wrapper-attribute"
    advice = (
        "Reach the model's own methods and layers through `.module`, where it is wrapped.",
        "Whatever computes the training loss must run in the model's `forward`, called through the "
        "wrapper, or the ranks' gradients are not averaged.",
    )
    signatures = (
        Signature(
            r"'(?P<wrapper>\w{0,40}(?:DataParallel|DDP)\w{0,20})' object has no attribute "
            r"'(?P<name>\w+)'",
            priority=2,
        ),
        Signature(
            r"'(?P<model>\w+)' object has no attribute '(?P<name>module)'",
            frame=r"nn[/\\]modules[/\\]module",
            priority=1,
        ),
    )
    examples = (
        Example(
            bad=training(loss="model.loss(x)", method=_LOSS),
            fixed=training(loss="model(x).square().mean()", method=_LOSS),
            raises="object has no attribute 'loss'",
            near_misses=(training(loss="model.loss(x)", method=_LOSS, model="Net()"),),
        ),
        Example(
            bad=training(loss=_WIDTH.format("")),
            fixed=training(loss=_WIDTH.format(".module")),
            raises="object has no attribute 'head'",
        ),
        Example(bad=_PLAIN, fixed=_PLAIN.replace(".module", ""), raises="no attribute 'module'"),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for wrapping in facts.operations(DDP, DATA_PARALLEL):
            for asking, name, attribute in _asked(wrapping):
                if _is_certain(asking, attribute, wrapping) and not expects_an_error(attribute):
                    yield self._of_wrapper(attribute, name, facts, wrapping, asking)
        for asking in facts.operations(_MISSING, "?.module"):
            unwrapped = _attribute(asking)
            is_module = unwrapped is not None and last_name(unwrapped.node) == "module"
            # A script that wraps only under a flag is probably meant to be run with that flag.
            if unwrapped and is_module and _is_unwrapped(asking) and not _may_wrap(facts):
                yield self._of_model(unwrapped, facts)

    def diagnose(self, failure: Failure) -> Finding | None:
        name, facts = failure.details["name"], failure.facts
        statement = places.raised_statement(failure)
        nodes = ast.walk(statement.node) if statement and not places.is_quoted(statement) else ()
        asked = [n for n in nodes if isinstance(n, ast.Attribute) and n.attr == name]
        asked = [node for node in asked if last_name(node.value) != "module"] or asked
        for found in failure.suspects:
            if code(name) in found.message or f".{name}`" in found.message:
                return found
        wrapper = failure.details.get("wrapper")
        if not (facts and statement and asked):
            message = (
                _passes_nothing(wrapper, name) if wrapper else _NOT_WRAPPED.format("the model")
            )
            return self.finding(message, failure.site, certainty="unknown")
        attribute = places.child(statement, asked[0])
        if wrapper is None:
            return self._of_model(attribute, facts)
        return self._of_wrapper(attribute, name, facts, wrapper=wrapper)

    def _of_wrapper(
        self,
        attribute: Span,
        name: str,
        facts: Facts,
        wrapping: Operation | None = None,
        asking: Operation | None = None,
        wrapper: str = "",
    ) -> Finding:
        wrapper = wrapping.layer.name if wrapping and wrapping.layer else wrapper
        known = [w.model.cls for w in wrappings(facts, DDP, DATA_PARALLEL, *FRAMEWORKS)]
        classes = {base.span.node for cls in known if cls for base in cls.order}
        methods = wrapper_fixes.definitions(name, facts, classes)
        has_grad = asking is None or asking.context.grad_enabled is not False
        trains = has_grad and wrapper_fixes.may_train(attribute, methods)
        is_always = bool(wrapping and not wrapping.context.within("branch", "guard", "assumed"))
        is_always = is_always and _is_only_asked_of_wrappers(attribute, wrapping)
        change = wrapper_fixes.through_module(attribute, is_always_wrapped=is_always)
        fix: Fix | None
        if trains and wrapper != "DataParallel":
            fix = (
                wrapper_fixes.through_forward(attribute, methods[0]) if len(methods) == 1 else None
            )
        else:
            assumption = "one GPU may do this alone" if trains else "the wrapped model has it"
            fix = edits.make_fix("Ask the wrapped model", change, assumption=assumption)
        assumed = wrapping.context.assumptions if wrapping else ()
        is_sure = bool(wrapping and asking and asking.context.sure and not assumed)
        related = [Related(wrapping.location, "it is wrapped here")] if wrapping else []
        return self.finding(
            _passes_nothing(wrapper, name) + assuming(assumed),
            attribute.location,
            severity="error" if is_sure else "warning",
            raised_at=attribute.location,
            related=[
                *related,
                *(Related(places.header(m), "it is defined here") for m in methods[:1]),
            ],
            fixes=[fix],
            advice=self.advice[1:] if trains else (),
        )

    def _of_model(self, attribute: Span, facts: Facts) -> Finding:
        owner = places.child(attribute, getattr(attribute.node, "value", attribute.node))
        if _may_wrap(facts) or any(map(facts.files.mentions, _WRAPPING_WORDS)):
            title, change = (
                "Unwrap it only if it is wrapped",
                wrapper_fixes.either_way(attribute, owner),
            )
        else:
            title, change = "Drop `.module`", edits.unwrap(attribute, owner.node)
        return self.finding(
            _NOT_WRAPPED.format(code(owner)),
            attribute.location,
            raised_at=attribute.location,
            fixes=[
                edits.make_fix(title, change, assumption="it is meant to run without a wrapper")
            ],
        )


_NOT_WRAPPED = "{} is not wrapped in `DataParallel` or the like here, so it has no `module`"


def _passes_nothing(wrapper: str, name: str) -> str:
    return f"{code(name)} is asked of the `{wrapper}` wrapper, which passes on only calls"


def _attribute(asking: Operation) -> Span | None:
    span = asking.span if asking.name == _MISSING else called(asking.span)
    return span if span and isinstance(span.node, ast.Attribute) else None


def _asked(wrapping: Operation) -> Iterator[tuple[Operation, str, Span]]:
    """Yields reads of attributes that the wrapper lacks, even if the name may hold others."""
    wrapper = wrapping.layer
    if wrapper is None or wrapper.cls is not None or OPAQUE in wrapper.attributes:
        return
    for operation in wrapping.trace.operations[wrapping.order :]:
        is_missed = operation.name == _MISSING or operation.name.startswith("?.")
        attribute = _attribute(operation) if is_missed and operation.layer is wrapper else None
        name = last_name(attribute.node) if attribute else "_"
        is_own = name in _OWN or name.startswith(_OWN_STARTS) or name in wrapper.attributes
        if attribute and not is_own:
            yield operation, name, attribute


def _is_certain(asking: Operation, attribute: Span, wrapping: Operation) -> bool:
    """Whether the read surely reaches the wrapper.

    A test on the way may be there to tell a wrapped model from a plain one.
    """
    if asking.context.excludes(wrapping.context) or asking.context.within("except"):
        return False
    if any(_catches(scope) for scope in asking.context.within("try")):
        return False
    if not asking.context.speculative:
        return True
    # After `model.module if wrapped else model` a name still seems to hold the wrapper, so check
    # its assignments.
    owner = places.child(attribute, getattr(attribute.node, "value", attribute.node))
    chain = follow(owner, asking.context.stack)
    values = (v for step in chain if isinstance(step.node, ast.Name) for v in assigned_values(step))
    if wrapping.span.node not in ast.walk(chain[-1].node) or "module" in map(last_name, values):
        return False
    tests = [scope.span.node for scope in wrapping.context.within("branch", "guard")]
    words = {last_name(node) for test in tests for node in ast.walk(test)} - _HOLDERS
    shared = {(scope.identity, scope.arm) for scope in wrapping.context.scopes}
    own = [s for s in asking.context.within("branch", "guard") if (s.identity, s.arm) not in shared]
    return bool(tests) and all(_picks_a_rank_or_step(scope, words) for scope in own)


def _catches(scope: Scope) -> bool:
    caught = (handler.type for handler in getattr(scope.span.node, "handlers", ()))
    names = (last_name(part) for one in caught for part in (ast.walk(one) if one else [None]))
    return any(name in ("", "AttributeError", "Exception", "BaseException") for name in names)


def _picks_a_rank_or_step(scope: Scope, wrapping_words: set[str]) -> bool:
    test = scope.span.node
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq) and scope.arm):
        return False
    is_first = getattr(test.comparators[0], "value", None) == 0
    return is_first and wrapping_words.isdisjoint(map(last_name, ast.walk(test)))


def _is_only_asked_of_wrappers(attribute: Span, wrapping: Operation | None) -> bool:
    """Whether the read is in the function that wraps. A helper may also get a plain model."""
    return wrapping is not None and places.in_same_function(attribute, wrapping.span)


def _is_unwrapped(asking: Operation) -> bool:
    model, context = asking.layer, asking.context
    if model is None or not model.is_module or "module" in model.attributes:
        return False
    if not (asking.trace.is_script and asking.trace.complete and context.sure):
        return False
    is_open = OPAQUE in model.attributes or "DataParallel" in model.kinds
    classes = model.cls.order if model.cls else ()
    if is_open or context.within("try") or any("__getattr__" in c.attributes for c in classes):
        return False
    is_prepared = any(operation.name in FRAMEWORKS for operation in asking.trace.operations)
    return not is_prepared and not expects_an_error(asking.span)


def _may_wrap(facts: Facts) -> bool:
    files = facts.files.mentioning(["DataParallel"])
    names = (
        file.qualified_name(n.func)
        for file in files
        for n in ast.walk(file.tree)
        if isinstance(n, ast.Call)
    )
    return any("DataParallel" in (name or "") for name in names)
