"""torchvision's small datasets, the transforms that decide a shape, and its ResNets."""

from __future__ import annotations

from typing import NamedTuple

from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.instances import blank
from torchsleuth.source.names import MODULE
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import (
    ANY_RANGE,
    NO_GRAD,
    NONE,
    TRUE,
    ZERO,
    Device,
    DType,
    Instance,
    Library,
    Number,
    Range,
    Sequence,
    Shape,
    Tensor,
    Unknown,
    Value,
    as_number,
    as_tensor,
    is_none,
    unknown_size,
)
from torchsleuth.source.values.modules import OPAQUE


class _Dataset(NamedTuple):
    image: tuple[int, int, int]
    classes: int
    train: int
    test: int


_DIGITS = _Dataset((1, 28, 28), 10, 60_000, 10_000)
_DATASETS = {
    **dict.fromkeys(("MNIST", "FashionMNIST", "KMNIST"), _DIGITS),
    "CIFAR10": _Dataset((3, 32, 32), 10, 50_000, 10_000),
    "CIFAR100": _Dataset((3, 32, 32), 100, 50_000, 10_000),
}
_RESNET_WIDTHS = {"18": 512, "34": 512, "50": 2048, "101": 2048, "152": 2048}
_KEEP_SHAPE = [
    "Normalize",
    "RandomHorizontalFlip",
    "RandomVerticalFlip",
    "ColorJitter",
    "RandomErasing",
    "RandomGrayscale",
    "AutoAugment",
    "RandAugment",
    "GaussianBlur",
]
_SET_SIZE = ("Resize", "CenterCrop", "RandomCrop", "RandomResizedCrop")
_IMAGE = "PIL.Image.Image"


def _transforms(names: list[str] | tuple[str, ...], method: str) -> list[str]:
    return [f"torchvision.transforms.{name}.{method}" for name in names]


@builtin(
    *(f"torchvision.datasets.{name}.__init__" for name in _DATASETS),
    signature="root, train, transform, target_transform",
)
@builtin(*_transforms(_SET_SIZE, "__init__"), signature="size")
@builtin(*_transforms(["Compose"], "__init__"), signature="transforms")
@builtin(*_transforms([*_KEEP_SHAPE, "ToTensor"], "__init__"))
def _keep_arguments(call: Invocation) -> Value:
    call.instance.arguments = call.operands
    call.store(OPAQUE, TRUE)
    call.store("<open>", Number(call.arguments.open))
    return NONE


def _argument(call: Invocation, name: str) -> Value:
    """A constructor argument, or the value that has since been assigned to its attribute."""
    attributes = call.instance.attributes
    absent = Unknown() if call.machine.truth(attributes.get("<open>", TRUE)) else NONE
    return attributes.get(name) or call.instance.arguments.get(name, (absent,))[0]


def _known_dataset(call: Invocation) -> _Dataset | None:
    """The dataset's known facts; None for a subclass, or if its data or labels were replaced."""
    changed = call.instance.cls or call.instance.attributes.keys() & {"data", "targets"}
    return None if changed else _DATASETS[call.name.split(".")[2]]


@builtin(*(f"torchvision.datasets.{name}.__len__" for name in _DATASETS))
def _length(call: Invocation) -> Value:
    dataset, train = _known_dataset(call), _argument(call, "train")
    trains = True if is_none(train) else call.machine.truth(train)
    if dataset is None or trains is None:
        return unknown_size()
    return Number(dataset.train if trains else dataset.test, call.instance.origins)


@builtin(*(f"torchvision.datasets.{name}.__getitem__" for name in _DATASETS))
def _sample(call: Invocation) -> Value:
    dataset, origins = _known_dataset(call), call.instance.origins
    if dataset is None:
        return Unknown()
    image = _image(call, tuple(Number(size, origins) for size in dataset.image))
    label = Number.varying(ZERO, Number(dataset.classes - 1), origins=origins)
    parts = ((image, _argument(call, "transform")), (label, _argument(call, "target_transform")))
    return Sequence.of(
        value if is_none(transform) else call.machine.invoke(transform, call.instance.span, value)
        for value, transform in parts
    )


def _image(call: Invocation, dims: tuple[Number, ...]) -> Instance:
    image = call.new(_IMAGE)
    image.attributes["<dims>"] = Sequence.of(dims)
    return image


def _dims(value: Value) -> tuple[Number, ...] | None:
    held = value.attributes.get("<dims>") if type(value) is Instance else None
    if type(held) is Sequence:
        return tuple(size for size in held.items if type(size) is Number)
    return value.shape.dims if type(value) is Tensor and value.rank == 3 else None


@builtin(*_transforms(["Compose"], "__call__"), signature="image")
def _compose(call: Invocation) -> Value:
    value = call.value("image")
    steps = call.machine.iterate(Operand(_argument(call, "transforms"), call.span))
    for step in steps.items:
        value = call.machine.invoke(step, call.instance.span, value)
    return value if steps.complete else Unknown()


@builtin(*_transforms(["ToTensor"], "__call__"), signature="image")
def _to_tensor(call: Invocation) -> Value:
    dims, origins = _dims(call.value("image")), call.instance.origins
    if dims is None:
        return Tensor(Shape(tuple(unknown_size() for _ in range(3))), grad=NO_GRAD, origins=origins)
    dtype, device = DType("float32", origins), Device("cpu", None, origins)
    return Tensor(Shape(dims), dtype, device, Range(0, 1), NO_GRAD, None, True, origins)


@builtin(*_transforms(_KEEP_SHAPE, "__call__"), signature="image")
def _keep_shape(call: Invocation) -> Value:
    value = call.value("image")
    return value.derive(values=ANY_RANGE, activation=None) if type(value) is Tensor else value


@builtin(*_transforms(_SET_SIZE, "__call__"), signature="image")
def _set_size(call: Invocation) -> Value:
    value, size = call.value("image"), call.machine.current(_argument(call, "size"))
    dims = _dims(value)
    if dims is None:
        return Unknown()
    given = size.items if type(size) is Sequence and size.complete else (size,)
    sides = [side if type(side) is Number else unknown_size() for side in given]
    if len(sides) != 2:
        is_square = "Crop" in call.name or dims[1].same(dims[2])
        sides = sides[:1] * 2 if is_square and sides else [unknown_size(), unknown_size()]
    if type(value) is Tensor:
        return value.derive(shape=Shape((dims[0], *sides)))
    return _image(call, (dims[0], *sides))


@builtin(*(f"torchvision.models.resnet{depth}" for depth in _RESNET_WIDTHS))
def _resnet(call: Invocation) -> Value:
    machine, origins = call.machine, (call.origin,)
    net = blank(machine, None, ("torchvision.models.ResNet", MODULE), call.arguments)
    width = Number(_RESNET_WIDTHS[call.word.removeprefix("resnet")], origins)
    classes = call.number("num_classes", 1000).with_origins(origins)
    stem = (Number(3, origins), Number(64), Number(7))
    layers = {
        "conv1": machine.invoke(Library("torch.nn.Conv2d"), call.span, *stem),
        "fc": machine.invoke(Library("torch.nn.Linear"), call.span, width, classes),
    }
    for name, value in (layers | {OPAQUE: TRUE, "<width>": width}).items():
        machine.store(net.attributes, name, value)
    return net


@builtin("torchvision.models.ResNet.forward", signature="input")
def _resnet_forward(call: Invocation) -> Value:
    machine, parts = call.machine, call.instance.attributes
    stem = as_tensor(machine.invoke(parts["conv1"], call.span, call.value("input"))) or Tensor()
    width = (
        unknown_size() if "avgpool" in parts or "layer4" in parts else as_number(parts["<width>"])
    )
    grad = stem.grad if stem.grad.requires else stem.grad._replace(requires=None, cut=None)
    shape = Shape((stem.size(0), width or unknown_size()))
    features = stem.derive(shape=shape, values=Range(0), activation=None, grad=grad)
    return machine.invoke(parts["fc"], call.span, features)
