"""Edits that bring the weights of a checkpoint into the model."""

from __future__ import annotations

from torchsleuth.findings import Fix
from torchsleuth.source.values import Span
from torchsleuth_rules.support import arguments, edits
from torchsleuth_rules.support.calls import given_to, method_owner


def in_place_of_update(update: Span) -> Fix | None:
    model, given = method_owner(method_owner(update)), given_to(update)
    is_plain = model is not None and len(given) == 1
    return edits.make_fix(
        "Load them into the model",
        edits.replace(update, f"{model.text}.load_state_dict({given[0].text})")
        if model and is_plain
        else (),
        assumption="the checkpoint holds this same model",
    )


def prefixes(key: str, own_key: str) -> tuple[str, str]:
    """Returns the prefix of each key that is left once their common ending is removed."""
    saved, own = key.split("."), own_key.split(".")
    while saved and own and saved[-1] == own[-1]:
        del saved[-1], own[-1]
    return "".join(f"{name}." for name in saved), "".join(f"{name}." for name in own)


def with_fitting_keys(load: Span, group: tuple[str, ...], saved: str, own: str) -> Fix | None:
    state = arguments.argument(load, "state_dict", 0)
    names = (*group, *saved.split(".")[:-1], *own.split(".")[:-1])
    if state is None or not names or not all(f"_{name}".isidentifier() for name in names):
        return None
    text = edits.operand_text(state, "{}.items()") + "".join(f'["{name}"]' for name in group)
    title = f"Load the entry `{group[-1]}`" if group else ""
    if saved or own:
        key = f'k.replace("{saved}", "{own}", 1)' if saved else f'"{own}" + k'
        text = f"{{{key}: v for k, v in {text}.items()}}"
        title = f"Strip `{saved}` from the keys" if not own else f"Start the keys with `{own}`"
    return edits.make_fix(
        title, edits.replace(state, text), assumption="the checkpoint holds this same model"
    )
