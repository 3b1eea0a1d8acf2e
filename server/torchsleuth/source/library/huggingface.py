"""transformers' configs, models, outputs and tokenizers, and PEFT's wrappers."""

from __future__ import annotations

from torchsleuth.source.calls import Call
from torchsleuth.source.interpreter import instances
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.conditions import with_origins
from torchsleuth.source.interpreter.heap import map_elements
from torchsleuth.source.names import kinds_of
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    FALSE,
    LEAF_GRAD,
    NO_GRAD,
    NONE,
    SCALAR,
    TRUE,
    Activation,
    Class,
    Device,
    DType,
    Instance,
    Library,
    Mapping,
    Number,
    Range,
    Shape,
    Tensor,
    Text,
    Unknown,
    Value,
    as_number,
    unknown_size,
)
from torchsleuth.source.values.modules import ITEMS, OPAQUE

MODEL = "transformers.Model"
CONFIG = "transformers.Config"
TOKENIZER = "transformers.Tokenizer"
OUTPUT = "transformers.ModelOutput"
ENCODING = "transformers.BatchEncoding"
_HIDDEN_SIZES = {
    **dict.fromkeys(("bert-base-uncased", "bert-base-cased", "bert-base-chinese"), 768),
    **dict.fromkeys(("distilbert-base-uncased", "roberta-base", "xlm-roberta-base", "gpt2"), 768),
    **dict.fromkeys(("bert-large-uncased", "bert-large-cased", "roberta-large"), 1024),
}
_WITH_A_LOSS = ("Classification", "LMHeadModel", "ForCausalLM", "ForMaskedLM")
_WEIGHT = "weight"
_VOCABULARY = "<vocabulary>"
_PLACED_AT_LOADING = ("device_map", "load_in_8bit", "load_in_4bit", "quantization_config")


def _build(call: Invocation) -> Instance | None:
    """A new object of the class that a class method was called on."""
    owner = call.receiver
    if type(owner) is Class:
        return None
    kinds = kinds_of(owner.name) if type(owner) is Library else (call.name.rpartition(".")[0],)
    instance = instances.blank(call.machine, None, kinds, call.arguments)
    call.machine.store(instance.attributes, OPAQUE, TRUE)
    return instance


@builtin(f"{CONFIG}.__init__")
def _config(call: Invocation) -> Value:
    _keep_settings(call, call.instance)
    return NONE


@builtin(*(f"{CONFIG}.{name}" for name in ("from_pretrained", "from_json_file", "from_dict")))
def _loaded_config(call: Invocation) -> Value | None:
    config = _build(call)
    if config is not None:
        _keep_settings(call, config)
    return config


def _keep_settings(call: Invocation, config: Instance) -> None:
    config.arguments = dict(call.arguments.keywords)
    if call.arguments.open:
        config.arguments["**"] = Operand(Unknown(), call.span)
    call.machine.store(config.attributes, OPAQUE, TRUE)
    for name, operand in call.arguments.keywords.items():
        call.machine.store(config.attributes, name, operand.value)


@builtin(f"{MODEL}.__init__", signature="config")
def _model(call: Invocation) -> Value:
    _set_up(call, call.instance, TRUE)
    return NONE


@builtin(f"{MODEL}.from_pretrained", signature="name")
@builtin(f"{MODEL}.from_config", signature="config")
def _loaded_model(call: Invocation) -> Value | None:
    model = _build(call)
    if model is not None:
        _set_up(call, model, FALSE if call.word == "from_pretrained" else TRUE)
    return model


def _set_up(call: Invocation, model: Instance, training: Value) -> None:
    machine, config = call.machine, call.value("config")
    if type(config) is not Instance:
        config = call.new(CONFIG)
        _keep_settings(call, config)
        width = _HIDDEN_SIZES.get((call.text("name") or "").rpartition("/")[2])
        if width and "hidden_size" not in call.operands:
            machine.store(
                config.attributes, "hidden_size", Number(width, call.value("name").origins)
            )
        if call.given("config"):
            config.arguments["**"] = call.operand("config")
    settings = {
        name: Operand(machine.current(value), config.arguments.get(name, (None, config.span))[1])
        for name, value in config.attributes.items()
        if name[0] != "<"
    }
    model.arguments = config.arguments | settings | call.operands
    is_placed = call.arguments.open or any(name in call.operands for name in _PLACED_AT_LOADING)
    device = None if is_placed else Device("cpu", None, (call.origin,))
    weight = Tensor(device=device, grad=LEAF_GRAD, role="parameter", origins=(call.origin,))
    for name, value in (("config", config), ("training", training), (OPAQUE, TRUE)):
        machine.store(model.attributes, name, value)
    machine.store(model.attributes, _WEIGHT, weight)
    machine.record("transformers.Model.__init__", call.span, dict(call.operands), model, model)


@builtin(f"{MODEL}.resize_token_embeddings", signature="size")
@builtin(f"{MODEL}.save_pretrained", f"{MODEL}.gradient_checkpointing_enable", f"{MODEL}.generate")
def _model_event(call: Invocation) -> Value:
    call.record(call.name)
    return Unknown()


@builtin("peft.get_peft_model", "peft.PeftModel.from_pretrained", signature="model")
@builtin("peft.prepare_model_for_kbit_training", signature="model")
def _adapted(call: Invocation) -> Value | None:
    """Returns the model itself, as PEFT's wrapper forwards calls and attributes to it."""
    model = call.value("model")
    if type(model) is not Instance or MODEL not in model.kinds or model.cls is not None:
        return None
    call.record(call.name, model)
    return model


@builtin(f"{MODEL}.forward", signature="input_ids")
def _forward(call: Invocation) -> Value:
    machine, module = call.machine, call.instance
    operation = call.record("transformers.forward")
    model = Call(operation, machine, call.arguments.open)
    weight = model.attribute(_WEIGHT)
    weight = weight if type(weight) is Tensor else Tensor()
    _check_devices(model, weight)
    grad, ids = model.track(weight), operation.tensor("input_ids")
    origins = model.origins(*([ids] if ids else []))
    scores = Tensor(_logits_shape(model, ids), None, weight.device, grad=grad, origins=origins)
    fields: dict[object, Value] = {"last_hidden_state": _hidden_states(model, scores, ids)}
    states = fields["last_hidden_state"]
    if type(states) is Tensor and states.rank == 3:
        fields["pooler_output"] = states.derive(shape=Shape(states.shape.dims[::2]))
    fields["logits"] = scores.derive(activation=Activation("raw", model.origin))
    if model.given("labels"):
        fields["loss"] = scores.derive(shape=SCALAR, values=Range(0))
    if not _returns_output(call, model):
        return Unknown()
    output = call.new(OUTPUT)
    output.attributes.update(fields | {"<model>": module})
    if "loss" not in fields and _needs_labels(call):
        output.attributes["loss"] = with_origins(NONE, (call.origin,))
    if "loss" in fields and operation.tensor("labels") is None:
        output.attributes["<unsure>"] = TRUE
    operation.result = output
    return output


def _needs_labels(call: Invocation) -> bool:
    """Whether the loss is sure to be None, because the call passes no labels."""
    is_spelled_out = not call.arguments.open and len(call.positional) <= 3
    is_stock = call.instance.cls is None and call.instance.name.endswith(_WITH_A_LOSS)
    return is_spelled_out and is_stock and not any("label" in name for name in call.operands)


def _returns_output(call: Invocation, model: Call) -> bool:
    """Whether the model returns a `ModelOutput`. It gives a tuple on request, or before v4."""
    config = call.instance.attributes.get("config")
    settings = config.attributes if type(config) is Instance else {}
    asked = model.operands.get("return_dict")
    wanted = asked.value if asked else settings.get("return_dict")
    if "torchscript" in settings or ("return_dict" in call.instance.arguments and wanted is None):
        return False
    if wanted is not None:
        return call.machine.truth(wanted) is True
    return not (call.arguments.more_keywords and not call.machine.is_script)


def _logits_shape(model: Call, ids: Tensor | None) -> Shape:
    name = model.layer.kinds[0] if model.layer else ""
    leading = ids.shape.dims if ids and ids.rank == 2 else (unknown_size(), unknown_size())
    if "ForSequenceClassification" in name or "ForTokenClassification" in name:
        labels = model.number("num_labels") or unknown_size()
        return Shape((*leading[: 1 + ("Token" in name)], labels))
    if name.endswith(("LMHeadModel", "ForCausalLM", "ForMaskedLM")):
        return Shape((*leading, unknown_size("vocabulary")))
    return Shape((), True)


def _hidden_states(model: Call, scores: Tensor, ids: Tensor | None) -> Tensor:
    width = model.number("hidden_size") or model.number("n_embd")
    if ids is None or ids.rank != 2 or width is None:
        return scores.derive(shape=Shape((), True))
    return scores.derive(shape=Shape((*ids.shape.dims, width)))


def _check_devices(model: Call, weight: Tensor) -> None:
    for name, operand in model.operands.items():
        tensor = operand.value
        if type(tensor) is not Tensor or not tensor.device or not weight.device or name == "labels":
            continue
        if tensor.device.differs(weight.device):
            message = f"`{name}` is on {tensor.device.kind}, and the model on {weight.device.kind}"
            found, expected = tensor.device, weight.device
            model.conflict(
                "device-mismatch", message, name, _WEIGHT, found=found, expected=expected
            )
            return


@builtin(f"{OUTPUT}.__getitem__", signature="key")
def _output_item(call: Invocation) -> Value:
    key, fields = call.value("key"), call.instance.attributes
    if type(key) is Text and key.value in fields:
        return fields[key.value]
    model = fields["<model>"]
    name = model.kinds[0] if type(model) is Instance else ""
    order: tuple[str, ...] = ()
    if name.endswith((".BertModel", ".RobertaModel")):
        order = ("last_hidden_state", "pooler_output")
    elif name.endswith(_WITH_A_LOSS):
        order = ("loss", "logits") if type(fields.get("loss")) is Tensor else ("logits",)
    position = key.integer if type(key) is Number else None
    if position is None or not 0 <= position < len(order) or "<unsure>" in fields:
        return Unknown()
    return fields.get(order[position]) or Unknown()


@builtin(f"{TOKENIZER}.__init__")
def _tokenizer(call: Invocation) -> Value:
    call.instance.arguments = call.operands
    call.store(OPAQUE, TRUE)
    call.store(_VOCABULARY, Number.unknown("len(tokenizer)", low=1, origins=(call.origin,)))
    return NONE


@builtin(f"{TOKENIZER}.from_pretrained", signature="name")
def _loaded_tokenizer(call: Invocation) -> Value | None:
    tokenizer = _build(call)
    if tokenizer is not None:
        call.receiver = tokenizer
        _tokenizer(call)
    return tokenizer


@builtin(f"{TOKENIZER}.__len__")
def _vocabulary(call: Invocation) -> Value:
    return call.instance.attributes.get(_VOCABULARY) or unknown_size()


@builtin(f"{TOKENIZER}.add_tokens", f"{TOKENIZER}.add_special_tokens", signature="tokens")
def _add_tokens(call: Invocation) -> Value:
    added = Number.unknown("added tokens", low=0, origins=(call.origin,))
    call.record(call.name, added)
    call.store(_VOCABULARY, (as_number(_vocabulary(call)) or unknown_size()) + added)
    return added


@builtin(*(f"{TOKENIZER}.{name}" for name in ("__call__", "encode_plus", "batch_encode_plus")))
def _encode(call: Invocation) -> Value:
    ids: Value = Unknown()
    if call.text("return_tensors") == "pt":
        origins, shape = (call.origin,), Shape((unknown_size(), unknown_size()))
        dtype, device = DType("int64", origins), Device("cpu", None, origins)
        ids = Tensor(shape, dtype, device, Range(0), NO_GRAD, None, True, origins)
    mask = ids.derive(values=Range(0, 1)) if type(ids) is Tensor else Unknown()
    encoding = call.new(ENCODING)
    fields = Mapping({"input_ids": ids, "attention_mask": mask}, Unknown(), Text())
    call.machine.store(encoding.attributes, ITEMS, fields)
    call.record(f"{TOKENIZER}.__call__", encoding)
    return encoding


@builtin(f"{ENCODING}.to", signature="device")
def _move_encoding(call: Invocation) -> Value:
    model = Call(call.record(call.name, call.receiver), call.machine)
    device = model.device(model.value("device"))

    def moved(value: Value) -> Value:
        return value.derive(device=device) if type(value) is Tensor else value

    call.store(ITEMS, map_elements(call.instance.attributes[ITEMS], moved))
    return call.receiver
