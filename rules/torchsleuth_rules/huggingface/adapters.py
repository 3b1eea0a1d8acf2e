"""PEFT: where adapters go, and what leaves them without gradients."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from torchsleuth.blame.site import Suspicion
from torchsleuth.source.facts import Facts
from torchsleuth.source.values import Span
from torchsleuth_rules.huggingface.clues import Contract, clue
from torchsleuth_rules.huggingface.setups import ADAPTER, Setup, assigned_name, has_hidden_keywords
from torchsleuth_rules.support.arguments import argument, set_argument
from torchsleuth_rules.support.calls import plain_name
from torchsleuth_rules.support.edits import make_fix, replace
from torchsleuth_rules.support.lineage import earlier_operations
from torchsleuth_rules.support.literals import literal_at
from torchsleuth_rules.support.places import in_same_function, parent
from torchsleuth_rules.support.statements import insert_after, insert_before
from torchsleuth_rules.support.suspicions import FAIR, SURE

FROZEN = "the adapters are frozen, so nothing is trained"
_LOADED = r"peft\.(?:Auto)?PeftModel\w*\.from_pretrained"
_WRAPPING = ("peft.PeftModel.from_pretrained", "peft.get_peft_model")
_THAWING = ("requires_grad", "set_adapter", "add_adapter", "enable_adapter", "merge_and_unload")
_CHECKPOINTING = ("gradient_checkpointing", "activation_checkpointing")
_TASKS = {
    "SequenceClassification": "SEQ_CLS",
    "TokenClassification": "TOKEN_CLS",
    "QuestionAnswering": "QUESTION_ANS",
    "CausalLM|LMHeadModel": "CAUSAL_LM",
    "Seq2SeqLM|(?:T5|Bart)ForConditional": "SEQ_2_SEQ_LM",
}


def frozen_in_training(facts: Facts) -> Iterator[tuple[Span, list[Suspicion]]]:
    """Yields each `train()` call whose adapters are loaded frozen and never unfrozen."""
    for train in facts.operations("transformers.Trainer.train"):
        steps = (step for step in earlier_operations(train) if step.name in _WRAPPING)
        last = next((step for step in steps if step.result is train.value("model")), None)
        is_loaded = last and last.name == _WRAPPING[0] and not has_hidden_keywords(last.span)
        if last and is_loaded and not train.operand("peft_config"):
            clues = list(_loaded_frozen(Setup(facts, [last.span]), last.span))
            if clues and not any(map(facts.files.mentions, _THAWING)):
                yield train.span, clues


def _loaded_frozen(setup: Setup, call: Span) -> Iterator[Suspicion]:
    position = 2 if ".Auto" in setup.name_of(call) else 3
    if setup.constant(argument(call, "is_trainable", position)) in (None, False):
        edits = set_argument(call, "is_trainable", "True", position)
        fix = make_fix("Load them for training", edits, assumption="training is to go on from them")
        yield from clue(call, "loads the adapters frozen, unless `is_trainable=True`", fix)


def _frozen(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    wrapping = setup.first(r"peft\.get_peft_model")
    flag = argument(setup.first(ADAPTER), "inference_mode")
    late = setup.first(r"peft\.prepare_model_for_\w+_training")
    loading, merges = setup.first(_LOADED), setup.methods("merge_and_unload")
    if loading and merges and not wrapping:
        yield from clue(merges[0], "leaves a model without adapters, whose weights are frozen")
    elif loading and (loaded := list(_loaded_frozen(setup, loading))):
        yield from loaded
    elif setup.constant(flag) is True:
        fix = make_fix("Train the adapters", replace(flag, "False"), assumption="this run trains")
        yield from clue(flag, "freezes the adapters", fix)
    elif (
        late and wrapping and in_same_function(late, wrapping) and late.location > wrapping.location
    ):
        yield from clue(late, "freezes every weight, so it belongs before `get_peft_model`")
    elif setup.first(ADAPTER) or loading:
        yield from _checkpointed(setup, wrapping or loading)


def _checkpointed(setup: Setup, wrapping: Span | None) -> Iterator[Suspicion]:
    """Blames checkpointing of layers whose inputs come from frozen weights.

    A reentrant checkpoint passes a gradient on only if one of its inputs requires one.
    """
    flags = (argument(setup.arguments, name) for name in _CHECKPOINTING)
    switches = setup.methods(*(f"{name}_enable" for name in _CHECKPOINTING))
    switches += (flag for flag in flags if flag and setup.constant(flag))
    if not switches or setup.methods("enable_input_require_grads"):
        return
    written = (span for span in setup.reached if literal_at(span) == "use_reentrant")
    choices = [*written, *(argument(call, "use_reentrant") for call in setup.methods("dict"))]
    holders = [ast.unparse(parent(choice) or choice.node) for choice in choices if choice]
    version = setup.facts.versions.effective("transformers")
    # From release 5 on, checkpoints are not reentrant unless that is asked for.
    if not (any("True" in text for text in holders) if holders else (version or ()) < (5,)):
        return
    name, given = assigned_name(wrapping), plain_name(setup.given("model"))
    edits = insert_after(wrapping, f"{name}.enable_input_require_grads()") if name else ()
    if given:
        edits = insert_before(setup.trainer, f"{given}.enable_input_require_grads()")
    assumption = "the model has input embeddings"
    fix = make_fix("Make the inputs require a gradient", edits, assumption=assumption)
    note = "checkpoints layers whose inputs come from frozen weights, which cuts the graph"
    yield from clue(switches[0], note, fix)


def _no_targets(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    config = setup.first(ADAPTER)
    given = argument(config, "target_modules")
    fix = make_fix(
        "Adapt every linear layer",
        set_argument(config, "target_modules", '"all-linear"'),
        assumption="more adapters are welcome; `print(model)` shows the names to choose from",
    )
    note = "the model has no layers of these names that PEFT can adapt"
    note = note if given else "PEFT has no default `target_modules` for this model"
    return clue(setup.written(given) or given or config, note, fix)


def _other_task(setup: Setup, found: re.Match[str]) -> Iterator[Suspicion]:
    """Blames a wrong `task_type`. It picks the wrapper, which passes its task's arguments."""
    task = argument(setup.first(ADAPTER), "task_type")
    right = next((name for head, name in _TASKS.items() if re.search(head, setup.head)), None)
    if task and not (right and right in task.text):
        edits = replace(task, f'"{right}"') if right else ()
        fix = make_fix(f"Make it `{right}`", edits, assumption="the model's class is the right one")
        yield from clue(task, "is not this model's task", fix, strength=SURE if right else FAIR)


CONTRACTS = (
    Contract(
        "Target modules? .{0,2000}(?:not found in the base model|is not supported)"
        "|Please specify target_modules|No modules were targeted",
        _no_targets,
        "PEFT finds no layer to put the adapters on",
    ),
    Contract(
        r"forward\(\) got an unexpected keyword|has no attribute '_?prepare_(?:inputs|encoder)",
        _other_task,
        "the adapter's task does not suit the model",
        frame=r"peft_model\.py",
    ),
)
OF_OTHER_RULES = (
    Contract("does not require grad|empty parameter list|No inf checks were recorded", _frozen),
)
