"""The tables of a transformers model, whose ids the source cannot know.

A `Breach` of such a table names the fault in place of an operand, because the model makes its own
positions.
"""

from collections.abc import Iterator

from torchsleuth.blame.breach import Breach
from torchsleuth.blame.site import Suspicion
from torchsleuth.engine.rule import Failure
from torchsleuth.source.facts import Facts, Operation
from torchsleuth.source.values import Number, as_number, less
from torchsleuth_rules.indexing.tokenizers import resizing, unresized_addition
from torchsleuth_rules.support.edits import make_fix
from torchsleuth_rules.support.limits import given_size
from torchsleuth_rules.support.literals import set_number, written_at
from torchsleuth_rules.support.names import PRETRAINED
from torchsleuth_rules.support.ranges import breach_of
from torchsleuth_rules.support.suspicions import FAIR, SURE, suspected

FAULTS = POSITIONS, ADDED_TOKENS = "positions", "added tokens"
_LIMITS = ("max_position_embeddings", "n_positions")
_TABLES = ("position_embeddings", "wpe", "embed_positions", "buffered_token_type_ids")
# Rotary and relative positions have a limit too, but nothing fails beyond it.
_WITH_A_TABLE = ("Bert", "DistilBert", "Roberta", "Electra", "GPT2", "OpenAIGPT")


def breach_in(forward: Operation, facts: Facts) -> Breach | None:
    if forward.name != PRETRAINED or forward.layer is None:
        return None
    if unresized_addition(forward, facts):
        return Breach(ADDED_TOKENS, forward, facts)
    breach = too_long([forward])
    return breach if breach.mark and forward.layer.name.startswith(_WITH_A_TABLE) else None


def too_long(forwards: list[Operation]) -> Breach:
    """The breach of the position table. It has a `mark` if the source shows the length."""
    for forward in forwards:
        if size := _positions(forward):
            ids = forward.tensor("input_ids")
            last = ids.size(-1) - 1 if ids and ids.rank and less(size, ids.size(-1)) else None
            return breach_of(forward, POSITIONS, last, size, None)
    return Breach(POSITIONS)


def is_of_positions(failure: Failure) -> bool:
    """Whether the error came from inside a library's position embeddings."""
    frames = [] if failure.late else [f for f in failure.incident.frames if not f.is_user]
    return any("transformers" in f.path and any(t in f.source for t in _TABLES) for f in frames)


def headline(breach: Breach) -> str:
    if breach.operand == ADDED_TOKENS:
        return "tokens are added to the tokenizer, but the model's embedding table is never resized"
    positions = f"the model's {breach.size} positions" if breach.size else "the model's positions"
    if breach.mark is None:
        return f"a sequence is longer than {positions}"
    return f"sequences of {breach.mark + 1} tokens are too long for {positions}"


def suspicions(breach: Breach) -> Iterator[Suspicion]:
    forward, facts, size = breach.operation, breach.facts, breach.bound
    if forward and facts and (added := unresized_addition(forward, facts)):
        fix = make_fix(
            "Resize the embeddings to the tokenizer",
            resizing(forward, added, facts),
            assumption="the new rows start untrained, and will be trained",
        )
        yield from suspected("their ids are past the table's end", SURE, fix, added.span)
    elif forward and size and (given := given_size(forward, *_LIMITS)):
        place, needed = (written_at(size) or given).span, breach.sizes[1] if breach.sizes else 0
        fix = make_fix(
            f"Give the model {needed} positions",
            set_number(size, needed, place) if needed else (),
            assumption="checkpoints with fewer positions will no longer fit",
        )
        yield from suspected("sets the number of positions", SURE if needed else FAIR, fix, place)


def _positions(forward: Operation) -> Number | None:
    given = given_size(forward, *_LIMITS)
    return as_number(given.value) if given else None
