import re
from collections.abc import Iterator

from torchsleuth.engine.advice import When
from torchsleuth.engine.matching import normalized
from torchsleuth.engine.rule import Example, Failure, Rule, Signature
from torchsleuth.findings import Certainty, Finding, Fix, Related
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Instance, Mapping, Span, Tensor, Value, equal
from torchsleuth_rules.huggingface import heads
from torchsleuth_rules.huggingface.clues import diagnosed
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.blame import assuming, failing_operations
from torchsleuth_rules.support.calls import method_owner
from torchsleuth_rules.support.lineage import earlier_operations
from torchsleuth_rules.support.steps import is_opaque

ROUND_TRIP = """
import torch
from torch import nn

trained = {trained}
torch.save({saved}.state_dict(), "weights.pt")
model = nn.Linear(4, {outputs})
model.load_state_dict(torch.load("weights.pt"){more})
"""
WRAPPED = {"trained": "nn.DataParallel(nn.Linear(4, 2))", "outputs": 2, "more": ""}
PLAIN = {"trained": "nn.Linear(4, 2)", "saved": "trained", "more": ""}

_LOAD = "Module.load_state_dict"
_WRAPPER_PREFIXES = {"module.": "a parallel wrapper", "_orig_mod.": "a compiled model"}
_FIRST_KEY = r"{} key\(s\) in state_?dict: .?([\w.]+)"
_SIZES = re.compile(
    r"size mismatch for ([\w.]+): copying a param with shape torch.Size\(\[([\d, ]*)\]\) from "
    r"checkpoint, the shape in current model is torch.Size\(\[([\d, ]*)\]\)"
)


class StateDictMismatch(Rule):
    """A checkpoint does not fit the model that loads it.

    Names or shapes differ: the model was built with other settings, or the checkpoint was saved
    from a wrapper that prefixes every key, such as `module.` for `DataParallel`. `strict=False`
    hides missing names and leaves those layers untrained.
    """

    name = "state-dict-mismatch"
    advice = (
        "Build the model with the settings that the checkpoint was trained with.",
        When(
            r"(?:Missing|Unexpected) key",
            "If every key differs by a prefix, strip it before loading.",
        ),
        When(
            r"size mismatch",
            "To fine-tune with a new head, remove the old head's entries from the checkpoint.",
        ),
    )
    signatures = (
        heads.OTHER_HEAD.signature,
        Signature(
            r"Error\(?s?\)? in loading state_?dict(?: for (?P<model>\w+))?",
            priority=1,
            operations=("load_state_dict",),
        ),
        Signature(
            r"(?:Missing|Unexpected) key\(s\) in state_?dict|size mismatch for \S+ copying "
            r"a param",
            operations=("load_state_dict",),
        ),
        Signature(
            "loaded state dict (?:contains a parameter group|has a different number of "
            "parameter groups)",
            operations=("load_state_dict",),
        ),
    )
    examples = (
        Example(
            bad=ROUND_TRIP.format(saved="trained", **WRAPPED),
            fixed=ROUND_TRIP.format(saved="trained.module", **WRAPPED),
            raises="Unexpected key",
            near_misses=(ROUND_TRIP.format(outputs=2, **PLAIN | {"more": ", strict=False"}),),
        ),
        Example(
            bad=ROUND_TRIP.format(outputs=3, **PLAIN),
            fixed=ROUND_TRIP.format(outputs=2, **PLAIN),
            raises="size mismatch for weight",
        ),
    )

    def check(self, facts: Facts) -> Iterator[Finding]:
        for load in facts.operations(_LOAD):
            saved, own = load.value("state_dict"), load.value("own")
            if (
                isinstance(saved, Mapping)
                and isinstance(own, Mapping)
                and not load.context.within("try")
                and not _may_be_rewritten(load, saved)
            ):
                finding = self._other_names(load, saved, own) or self._other_sizes(load, saved, own)
                yield from [finding] if finding else []

    def _other_names(self, load: Operation, saved: Mapping, own: Mapping) -> Finding | None:
        if not (saved.complete and own.complete and saved.entries and own.entries):
            return None
        missing = [str(key) for key in own.entries if key not in saved.entries]
        unexpected = [str(key) for key in saved.entries if key not in own.entries]
        strict = load.number("strict")
        is_strict = "strict" not in load.operands or bool(strict and strict.constant)
        # With `strict=False` a partial load is deliberate, but one that loads nothing is not.
        if not (missing or unexpected) or (not is_strict and len(missing) < len(own.entries)):
            return None
        if (key := _key_of_weights(saved, own)) is not None:
            weights = load.operands["state_dict"].span
            return self.finding(
                f"this is the whole checkpoint, and the model's weights are under `{key}`",
                load.location,
                raised_at=load.location if is_strict else None,
                fixes=[
                    edits.make_fix(
                        f"Load the entry `{key}`",
                        edits.wrap(weights, f'{{}}["{key}"]'),
                        assumption="the file is the one that this project saves",
                    )
                ],
            )
        saving = _saving(load, saved)
        prefix = _extra_prefix(missing[:1], unexpected[:1])
        return self.finding(
            _about_names(missing, unexpected) + ("" if is_strict else ", so nothing is loaded"),
            load.location,
            raised_at=load.location if is_strict else None,
            related=[Related(saving.location, "the keys come from here")] if saving else [],
            fixes=[
                _strip(load.operands["state_dict"].span, prefix),
                _unwrap(saving.span, prefix) if saving else None,
            ],
        )

    def _other_sizes(self, load: Operation, saved: Mapping, own: Mapping) -> Finding | None:
        for key, theirs in saved.entries.items():
            ours = own.entries.get(key)
            if (
                not (isinstance(theirs, Tensor) and isinstance(ours, Tensor))
                or key in saved.optional
            ):
                continue
            pairs = zip(theirs.shape.dims, ours.shape.dims, strict=False)
            differing = [pair for pair in pairs if equal(*pair) is False]
            if differing and theirs.rank == ours.rank is not None:
                origins = [origin for size in differing[0] for origin in size.origins]
                built = (
                    module for module in (saved.source, load.layer) if isinstance(module, Instance)
                )
                roles = ("the saved model is built here", "the loading model is built here")
                return self.finding(
                    _about_sizes(str(key), str(theirs.shape), str(ours.shape)) + assuming(origins),
                    load.location,
                    # Either model may be the one that is built wrong, rather than the load.
                    certainty="unknown",
                    raised_at=load.location,
                    related=[
                        Related(m.span.location, role)
                        for m, role in zip(built, roles, strict=False)
                    ],
                    fixes=[_leave_out_head(load, saved, own)],
                )
        return None

    def diagnose(self, failure: Failure) -> Finding:
        if failure.suspects:
            return failure.suspects[0]
        if finding := diagnosed(self, [heads.OTHER_HEAD], failure):
            return finding
        text = normalized(failure.incident.message)
        missing, unexpected = (
            re.findall(_FIRST_KEY.format(word), text) for word in ("Missing", "Unexpected")
        )
        load = next(iter(failing_operations(failure, _LOAD, "?.load_state_dict")), None)
        given = load and (load.operands.get("state_dict") or load.operands.get("0"))
        if sizes := _SIZES.search(text):
            message = _about_sizes(sizes[1], f"({sizes[2]})", f"({sizes[3]})")
        elif missing or unexpected:
            message = _about_names(missing, unexpected)
        else:
            return self.finding(failure.incident.headline, failure.site, certainty="unknown")
        fix = _strip(given.span, _extra_prefix(missing, unexpected)) if given else None
        certainty: Certainty = "unknown" if sizes else "likely"
        return self.finding(message, failure.site, certainty=certainty, fixes=[fix])


def _may_be_rewritten(load: Operation, saved: Mapping) -> bool:
    """Whether unseen code may have edited the checkpoint in place, say to strip a prefix."""
    calls = (o for o in earlier_operations(load) if o.discarded and is_opaque(o))
    given = (operand.value for call in calls for operand in call.operands.values())
    return any(isinstance(v, Mapping) and v.entries.keys() == saved.entries.keys() for v in given)


def _key_of_weights(saved: Mapping, own: Mapping) -> str | None:
    fitting = (
        key
        for key, entry in saved.entries.items()
        if isinstance(entry, Mapping) and entry.entries.keys() == own.entries.keys()
    )
    return next((key for key in fitting if isinstance(key, str) and key.isidentifier()), None)


def _extra_prefix(missing: list[str], unexpected: list[str]) -> str:
    """Returns the prefix that the checkpoint's first key has and the model's first key lacks."""
    if missing and unexpected and unexpected[0].endswith(f".{missing[0]}"):
        return unexpected[0].removesuffix(missing[0])
    return ""


def _about_names(missing: list[str], unexpected: list[str]) -> str:
    if prefix := _extra_prefix(missing, unexpected):
        source = f", from {_WRAPPER_PREFIXES[prefix]}" if prefix in _WRAPPER_PREFIXES else ""
        return f"the checkpoint's keys start with `{prefix}`{source}, and the model's do not"
    if prefix := _extra_prefix(unexpected, missing):
        return f"the model's keys start with `{prefix}`, and the checkpoint's do not"
    parts = [f"lacks `{key}`" for key in missing[:1]]
    parts += [f"has `{key}`, which the model does not" for key in unexpected[:1]]
    return f"the checkpoint {' and '.join(parts)}"


def _about_sizes(key: str, saved: str, own: str) -> str:
    return f"`{key}` has shape {saved} in the checkpoint, but {own} in the model"


def _saving(load: Operation, saved: Mapping) -> Operation | None:
    earlier = earlier_operations(load)
    return next(
        (o for o in earlier if o.name == "Module.state_dict" and o.layer is saved.source), None
    )


def _strip(weights: Span, prefix: str) -> Fix | None:
    if not prefix:
        return None
    items = edits.operand_text(weights, "{}.items()")
    stripped = f'{{k.replace("{prefix}", "", 1): v for k, v in {items}.items()}}'
    return edits.make_fix(
        f"Strip `{prefix}` from the keys",
        edits.replace(weights, stripped),
        assumption="the checkpoint holds this same model",
    )


def _leave_out_head(load: Operation, saved: Mapping, own: Mapping) -> Fix | None:
    """Skips the last layer, if it alone differs. Any other difference is a wrong setting."""
    head = str(list(own.entries)[-1]).rpartition(".")[0] + "."
    body = [
        (v, own.entries.get(k)) for k, v in saved.entries.items() if not str(k).startswith(head)
    ]
    if head == "." or not body or not all(_has_same_shape(*pair) for pair in body):
        return None
    weights = load.operands["state_dict"].span
    items = edits.operand_text(weights, "{}.items()")
    rest = f'{{k: v for k, v in {items}.items() if not k.startswith("{head}")}}'
    strict = load.number("strict")
    is_lenient = strict is not None and strict.constant == 0
    return edits.make_fix(
        f"Load everything but `{head.rstrip('.')}`",
        edits.replace(weights, rest),
        *([] if is_lenient else [arguments.set_argument(load.span, "strict", "False")]),
        assumption="the last layer is meant to be trained afresh",
    )


def _has_same_shape(saved: Value, own: Value | None) -> bool:
    if not (isinstance(saved, Tensor) and isinstance(own, Tensor)) or saved.rank != own.rank:
        return False
    return all(map(equal, saved.shape.dims, own.shape.dims))


def _unwrap(saving: Span, prefix: str) -> Fix | None:
    if prefix not in _WRAPPER_PREFIXES:
        return None
    return edits.make_fix(
        "Save the model without its wrapper",
        edits.wrap(method_owner(saving), "{}." + prefix.rstrip(".")),
        assumption="the checkpoint is written again, and nothing else expects the prefix",
    )
