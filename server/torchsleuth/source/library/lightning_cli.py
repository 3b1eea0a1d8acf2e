"""Models `LightningCLI`, when the command or the source shows which configs it gets."""

from __future__ import annotations

from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.classes import find_member
from torchsleuth.source.interpreter.frames import Arguments
from torchsleuth.source.library.command_line import flags_in, overriding, words_given
from torchsleuth.source.library.config_trees import (
    Key,
    leaves,
    merged,
    nested,
    parts_of,
    select,
    updated,
)
from torchsleuth.source.library.configs import SUFFIXES, announce, load_config
from torchsleuth.source.library.frameworks import call_hook
from torchsleuth.source.library.targets import accepts, locate
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    NONE,
    TRUE,
    Class,
    Instance,
    Library,
    Mapping,
    Sequence,
    Text,
    Unknown,
    Value,
    is_none,
)
from torchsleuth.source.values.modules import OPAQUE

_PARSER = "lightning.LightningArgumentParser"
_STAGES = ("fit", "validate", "test", "predict")
# If a subclass overrides one of these, the config no longer determines what is built.
_RESHAPING = ("before_instantiate_classes", "instantiate_classes", "parse_arguments", "init_parser")


@builtin("lightning.LightningCLI.__init__", signature="model_class, datamodule_class")
def _run(call: Invocation) -> Value:
    machine, cli, words = call.machine, call.instance, words_given(call)
    call.store(OPAQUE, TRUE)
    if call.given("args") or (cli.cls and any(find_member(cli.cls, name) for name in _RESHAPING)):
        return NONE
    stage = next((word.text for word in words or () if word.text in _STAGES), "fit")
    options = machine.current(call.value("parser_kwargs"))
    files = select(options, (stage, "default_config_files")) if type(options) is Mapping else None
    files = (
        files or (type(options) is Mapping and select(options, ("default_config_files",))) or None
    )
    if words is None and files is None:
        return NONE
    parser = call.new(_PARSER)
    call_hook(call, cli, "add_arguments_to_parser", parser)
    tree = parser.attributes.get("defaults", Mapping({}))
    for path in getattr(files, "items", ()):
        tree = _with_file(call, tree, path, stage)
    for flag in flags_in(words or []):
        value = flag.values[0].as_value(flag.name) if flag.values else Unknown()
        tree = _with_flag(call, tree, parts_of(flag.name), value, stage)
    for link in getattr(parser.attributes.get("links"), "items", ()):
        tree = _linked(tree, link)
    if type(tree) is not Mapping or not tree.complete:
        return NONE
    parts = {"data": call.value("datamodule_class"), "model": call.value("model_class")}
    named: dict[object, Value] = {
        part: Mapping({"<class>": Text(c.name)}) for part, c in parts.items() if type(c) is Class
    }
    announce(call, merged(tree, Mapping(named)))
    data, model = (_part(call, cls, tree.entries.get(part)) for part, cls in parts.items())
    settings = merged(
        machine.current(call.value("trainer_defaults")), tree.entries.get("trainer", Mapping({}))
    )
    trainer = _part(call, Library("lightning.Trainer"), settings)
    for name, value in {"model": model, "datamodule": data, "trainer": trainer}.items():
        call.store(name, value)
    if call.flag("run", True):
        arguments = Arguments.of(call.span, model, datamodule=data)
        machine.call_method(Operand(trainer, call.span), stage, arguments)
    return NONE


def _with_file(call: Invocation, tree: Value, path: Value, stage: str) -> Value:
    loaded = load_config(call, path, numbers_as_json=True)
    return _over(tree, (type(loaded) is Mapping and loaded.entries.get(stage)) or loaded)


def _over(tree: Value, new: Value) -> Value:
    """Merges `new` over `tree`. Where the `class_path` changes, the old part becomes unknown.

    Lightning keeps only the earlier arguments that the new class accepts, which is not modelled.
    """
    for key, path in leaves(new):
        old = select(tree, key) if key[-1:] == ("class_path",) else None
        if type(old) is Text and old.value != getattr(path, "value", None):
            tree = updated(tree, key[:-1], Unknown())
    return merged(tree, new)


def _with_flag(call: Invocation, tree: Value, key: Key, value: Value, stage: str) -> Value:
    if key in (("config",), ("c",)):
        return _with_file(call, tree, value, stage)
    key, old = _spelled_out(tree, key), select(tree, _spelled_out(tree, key))
    if type(value) is Text and (value.value or "").endswith(SUFFIXES) and len(key) == 1:
        value = load_config(call, value, numbers_as_json=True)
    elif (
        type(value) is Text
        and (len(key) == 1 or type(old) is Mapping)
        and key[0] in ("model", "data")
    ):
        value = Mapping({"class_path": value})
    else:
        overriding(
            call, ".".join(key), value, old.origins[-1].span if old and old.origins else None
        )
    return _over(tree, nested(key, value))


def _spelled_out(tree: Value | None, key: Key) -> Key:
    """Inserts the `init_args` parts that a key on the command line may leave out."""
    if not key or type(tree) is not Mapping:
        return key
    is_short = "class_path" in tree.entries and key[0] not in ("init_args", "class_path")
    key = ("init_args", *key) if is_short else key
    return key[0], *_spelled_out(tree.entries.get(key[0]), key[1:])


def _linked(tree: Value, link: Value) -> Value:
    source, target = (getattr(text, "value", None) for text in getattr(link, "items", ()))
    if target is None:
        return Unknown()
    value = select(tree, _spelled_out(tree, parts_of(source))) if source else None
    return updated(tree, _spelled_out(tree, parts_of(target)), value or Unknown())


def _part(call: Invocation, cls: Value, config: Value | None) -> Value:
    if type(config) is Mapping and "class_path" in config.entries:
        return _built(call, config)
    if is_none(cls):
        return NONE if config is None else Unknown()
    return _called(call, cls, config or Mapping({}))


def _built(call: Invocation, value: Value) -> Value:
    if type(value) is Sequence:
        return call.machine.allocate(Sequence.of((_built(call, v) for v in value.items), "list"))
    if type(value) is Text and "." in (value.value or ""):
        return Unknown()  # It may name a class or a function.
    if type(value) is not Mapping:
        return value
    if "class_path" not in value.entries:
        return Unknown()  # The annotation decides between a dictionary and a dataclass.
    path = value.entries["class_path"]
    # A bare name is looked up among the subclasses, and an optimizer becomes a factory.
    is_plain = (
        type(path) is Text and "." in (path.value or "") and ".optim" not in (path.value or "")
    )
    cls = locate(call, path) if is_plain else Unknown()
    if "dict_kwargs" in value.entries or not value.complete:
        return Unknown()
    return _called(call, cls, value.entries.get("init_args", Mapping({})))


def _called(call: Invocation, cls: Value, config: Value) -> Value:
    if type(config) is not Mapping or type(cls) is Unknown:
        return Unknown()
    entries = {str(name): value for name, value in config.entries.items()}
    if not accepts(call, cls, entries):
        return Unknown()
    keywords = {name: Operand(_built(call, value), call.span) for name, value in entries.items()}
    # If the command is unknown, it may set parameters that the config files do not.
    is_open = not config.complete or words_given(call) is None
    return call.machine.call(cls, Arguments(call.span, [], keywords, more_keywords=is_open))


@builtin(f"{_PARSER}.link_arguments", signature="source, target, compute_fn, apply_on")
def _link(call: Invocation) -> Value:
    is_copy = not call.given("compute_fn") and call.text("apply_on") != "instantiate"
    link = Sequence.of([call.value("source") if is_copy else NONE, call.value("target")])
    call.store(
        "links", Sequence.of([*getattr(call.instance.attributes.get("links"), "items", ()), link])
    )
    return NONE


@builtin(f"{_PARSER}.set_defaults", signature="values")
def _set_defaults(call: Invocation) -> Value:
    given = call.machine.current(call.value("values"))
    tree = call.instance.attributes.get("defaults", Mapping({}))
    for key, value in given.entries.items() if type(given) is Mapping else ():
        tree = updated(tree, parts_of(str(key)), Unknown() if type(value) is Instance else value)
    call.store("defaults", tree if type(given) is Mapping and given.complete else Unknown())
    return NONE
