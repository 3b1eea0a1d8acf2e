"""Version numbers, which code compares to choose between old and new APIs."""

from __future__ import annotations

from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.values import Number, Sequence, Text, Value
from torchsleuth.source.versions import format_version, parse_version
from torchsleuth.source.workspace import Workspace

_PARTS = 3


@builtin("torch.__version__", attribute=True)
def _torch_version(call: Invocation) -> Value:
    version = call.machine.reader.ask(Workspace.version, "torch")
    return Text(format_version(version) if version and len(version) == _PARTS else None)


@builtin("sys.version_info", attribute=True)
def _python_version(call: Invocation) -> Value:
    parts = (Number(3), Number.unknown(low=7), Number.unknown(low=0))
    return Sequence.of(parts, fields=("major", "minor", "micro"))


@builtin("packaging.version.parse", "packaging.version.Version", signature="text")
@builtin("distutils.version.LooseVersion", "pkg_resources.parse_version", signature="text")
def _parsed(call: Invocation) -> Value | None:
    version = parse_version(call.text("text") or "")
    parts = map(Number, (*version, 0, 0)[:_PARTS])
    return Sequence.of(parts, fields=("major", "minor", "micro")) if version else None
