"""The Hugging Face objects behind a line: its model, tokenizer, collator, data and arguments.

They are found in the text, since the library does its work where the interpreter cannot follow.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from torchsleuth.provenance.callbacks import HandedFlow
from torchsleuth.provenance.flow import Link
from torchsleuth.provenance.index import Index
from torchsleuth.source.facts import Facts
from torchsleuth.source.names import canonical
from torchsleuth.source.values import Span
from torchsleuth_rules.support.arguments import argument
from torchsleuth_rules.support.calls import called, library_name, method_owner, plain_name
from torchsleuth_rules.support.dataflow import last_name, targets
from torchsleuth_rules.support.literals import literal_at, written_at
from torchsleuth_rules.support.places import child, end_of, function_of, parent, statement_of

_LOADED = r"(?:\.from_pretrained|\.from_config)?"
MODEL = r"transformers\.(?!DataCollator)\w*(?:Model|For[A-Z]\w*)" + _LOADED
CONFIG = r"transformers\.(?!Generation|BitsAndBytes)\w*Config" + _LOADED
TOKENIZER = r"transformers\.\w*Tokenizer(?:Fast)?" + _LOADED
COLLATOR = r"(?:transformers|trl)\.[\w.]*DataCollator\w*"
TRAINER = r"(?:transformers|trl)\.[\w.]*Trainer"
ARGUMENTS = r"transformers\.\w*TrainingArguments|trl\.[\w.]*Config"
ADAPTER = r"peft\.\w+Config"

_TRAINER_PARAMETERS = ("model", "args", "data_collator", "train_dataset", "eval_dataset")
_FLAG = "add_argument"
_MOST_REACHED, _MOST_STEPS = 2500, 24


class Setup:
    """The objects behind the `starts`. `reached` lists their sources, nearest first."""

    def __init__(self, facts: Facts, starts: Iterable[Span]) -> None:
        self.facts, self.starts = facts, list(starts)
        paths = {span.file.path for span in self.starts}
        scripts = (trace for trace in facts.traces if trace.is_script and trace.path in paths)
        ran = {path for trace in scripts for path in trace.reached.values()}
        self.flow = HandedFlow(Index(facts.files, paths | ran))

    @cached_property
    def reached(self) -> list[Span]:
        return self.behind(*self.starts)

    def behind(self, *spans: Span | None) -> list[Span]:
        found = [span for span in spans if span is not None]
        seen = {span.node for span in found}
        for span in islice(found, _MOST_REACHED):
            fresh = {link.span.node: link.span for link in self.flow.links(span, (), None)}
            found += (earlier for node, earlier in fresh.items() if node not in seen)
            seen.update(fresh)
        return found

    def name_of(self, call: Span | None) -> str:
        """The name of the library function or class called, or of the called class's base."""
        if call is None or not isinstance(call.node, ast.Call):
            return ""
        own = self.own_class(call)
        bases = vars(own.node)["bases"] if own else ()
        syntax = own and self.facts.syntax(own.file.path)
        base = syntax.qualified_name(bases[0]) if syntax and bases else None
        return canonical(base or library_name(call))

    def own_class(self, call: Span | None) -> Span | None:
        """The project's class that the call instantiates, if any."""
        definitions = self.flow.index.definitions(last_name(call.node)) if call else ()
        return next((found for found in definitions if isinstance(found.node, ast.ClassDef)), None)

    def calls(self, kind: str, among: Iterable[Span] | None = None) -> list[Span]:
        spans = self.reached if among is None else among
        return [span for span in spans if re.fullmatch(kind, self.name_of(span))]

    def first(self, kind: str) -> Span | None:
        return next(iter(self.calls(kind)), None)

    def methods(self, *names: str, among: Iterable[Span] | None = None) -> list[Span]:
        spans = self.reached if among is None else among
        return [s for s in spans if isinstance(s.node, ast.Call) and last_name(s.node) in names]

    def meanings(self, span: Span | None) -> Iterator[Span]:
        """Yields the expression and each value that it is an alias of, the latest first."""
        found = [span] if span else []
        for current in islice(found, _MOST_STEPS):
            yield current
            links = self.flow.links(current, (), None)
            flags = [link.span for link in links if last_name(link.span.node) == _FLAG]
            values = flags or [_value_of(link.span) for link in links if _renames(link, current)]
            found += [value for value in values if value not in found]

    def maker(self, span: Span | None, kind: str) -> Span | None:
        """The call of that kind which made what the expression holds."""
        return next(iter(self.calls(kind, self.meanings(span))), None)

    def written(self, span: Span | None) -> Span | None:
        """The one literal behind the expression: in the code, a flag's default or a config."""
        values = (
            argument(found, "default") if last_name(found.node) == _FLAG else found
            for found in self.meanings(span)
        )
        literals = [value for value in values if value and literal_at(value) is not ...]
        if literals or span is None:
            return literals[0] if len(literals) == 1 else None
        binding = self.facts.binding_at(end_of(span.location))
        origin = (
            written_at(binding.value) if binding and binding.location == span.location else None
        )
        return origin.span if origin else None

    def constant(self, span: Span | None) -> object:
        """The expression's constant value: `...` if unknown, and None for an absent argument."""
        if span is None:
            return None
        literal = self.written(span)
        return literal_at(literal) if literal else ...

    @cached_property
    def trainer(self) -> Span | None:
        return self.first(TRAINER)

    def given(self, name: str) -> Span | None:
        """The trainer's argument of that name."""
        position = _TRAINER_PARAMETERS.index(name) if name in _TRAINER_PARAMETERS else None
        return argument(self.trainer, name, position)

    @cached_property
    def model(self) -> Span | None:
        own = self.calls(MODEL, self.behind(self.given("model")))
        return next(iter(own), None) or self.first(MODEL)

    @cached_property
    def head(self) -> str:
        """The name of the model's class."""
        return next(iter(self.name_of(self.model).split(".")[1:]), "")

    @cached_property
    def own_forward(self) -> Span | None:
        """The `forward` of the trainer's model, if the project defines it."""
        classes = filter(None, map(self.own_class, self.meanings(self.given("model"))))
        members = (child(own, node) for own in classes for node in vars(own.node)["body"])
        return next((m for m in members if getattr(m.node, "name", "") == "forward"), None)

    def model_setting(self, name: str) -> Span | None:
        """The argument of that name given to the model, or to its config."""
        calls = (self.model, *self.calls(CONFIG, self.behind(self.model)))
        return next(filter(None, (argument(call, name) for call in calls)), None)

    @cached_property
    def model_settings(self) -> Span | None:
        """The call that a new model setting belongs in: the config's, or else the model's."""
        return next(iter(self.calls(CONFIG, self.behind(self.model))), self.model)

    @cached_property
    def arguments(self) -> Span | None:
        return self.maker(self.given("args"), ARGUMENTS) or self.first(ARGUMENTS)

    @cached_property
    def collator(self) -> Span | None:
        return self.first(COLLATOR)

    @cached_property
    def data(self) -> list[Span]:
        """The expressions behind the training data, or `reached` if there is no trainer."""
        return self.behind(self.given("train_dataset")) or self.reached

    @cached_property
    def tokenizer(self) -> Span | None:
        return self.first(TOKENIZER)

    @cached_property
    def encodings(self) -> list[Span]:
        """The calls of a tokenizer."""
        return [span for span in self.reached if self.tokenizer_of(span)]

    def tokenizer_of(self, call: Span) -> Span | None:
        is_method = last_name(call.node) in ("encode", "encode_plus", "batch_encode_plus")
        return self.maker(method_owner(call) if is_method else called(call), TOKENIZER)

    def tokenizer_name(self, at: Span | None) -> str | None:
        """A name that holds the tokenizer when `at` runs, in the function of `at`."""
        if at is None:
            return None
        for span in self.reached:
            statement = statement_of(span)
            is_visible = span.file is at.file and function_of(span) == function_of(at)
            if not (statement and is_visible and plain_name(span)):
                continue
            source = self.maker(span, TOKENIZER)
            is_local = source and source.file is at.file and function_of(source) == function_of(at)
            if source and not (is_local and source.location > at.location):
                return span.text
        source = self.tokenizer
        is_near = (
            source and source.file is at.file and function_of(source) in (None, function_of(at))
        )
        return (
            assigned_name(source) if source and is_near and source.location < at.location else None
        )


def assigned_name(value: Span | None) -> str | None:
    statement = statement_of(value) if value else None
    if statement is None:
        return None
    return next((plain_name(child(statement, name)) for name in targets(statement.node)), None)


def source_name(call: Span | None) -> Span | None:
    """What `from_pretrained` is asked to load."""
    is_loaded = call is not None and last_name(call.node) == "from_pretrained"
    return argument(call, "pretrained_model_name_or_path", 0) if is_loaded else None


def has_hidden_keywords(call: Span) -> bool:
    return any(keyword.arg is None for keyword in getattr(call.node, "keywords", ()))


def _renames(link: Link, name: Span) -> bool:
    """Whether the link leads to the name's whole value, not to a part or an action on it."""
    is_event = isinstance(parent(link.span), ast.Expr)
    is_value = link.kind == "same" or (link.kind == "guess" and not is_event)
    return is_value and not _is_set_on(link.span, name)


def _value_of(span: Span) -> Span:
    return child(span, span.node.value) if isinstance(span.node, ast.keyword) else span


def _is_set_on(value: Span, owner: Span) -> bool:
    """Whether `value` is assigned to an attribute of `owner`: `owner.field = value`."""
    statement = parent(value)
    stored = targets(statement) if statement else []
    return any(ast.unparse(target).startswith(f"{owner.text}.") for target in stored)
