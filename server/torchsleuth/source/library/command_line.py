"""Reads the command-line arguments of a run, keeping where each one is written."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from torchsleuth.findings.command_line import COMMAND_LINE
from torchsleuth.source.interpreter.builtin import Invocation, builtin
from torchsleuth.source.interpreter.imports import VIRTUAL_ROOT
from torchsleuth.source.library.configs import ConfigFile, read_part
from torchsleuth.source.trace import Operand
from torchsleuth.source.values import Library, Origins, Sequence, Span, Text, Unknown, Value
from torchsleuth.source.workspace import Workspace

_FLAG = re.compile(r"--?[A-Za-z]")
_SHELL_SCRIPTS = (".sh", ".bash", ".slurm", ".sbatch")
_SHELL_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|[^\s"'\\;|&<>])+|[;|&<>]""")
_REDIRECTION = re.compile(r"\d?[<>|&;]")
_VARIABLE = re.compile(r"\$\{?(\w+)\}?")


@dataclass(frozen=True)
class Word:
    """A word of a command and its position in a file. Lines count from 1, columns from 0."""

    text: str
    file: ConfigFile
    line: int
    column: int = 0

    def cut(self, start: int, end: int | None = None) -> Word:
        return replace(self, text=self.text[start:end], column=self.column + start)

    def origins(self, key: str) -> Origins:
        end = self.column + len(self.text)
        return self.file.origins(key, (self.line, self.column), (self.line, end))

    @property
    def span(self) -> Span:
        return self.origins("")[0].span

    def as_text(self, key: str) -> Value:
        word = self._expanded()
        return Text(word.text, word.origins(key)) if word else Unknown(key)

    def as_value(self, key: str) -> Value:
        """Parses the word as a YAML value."""
        word = self._expanded()
        if word is None or not word.text or re.match(r"[^\[{\"']*[,(]", word.text):
            return Unknown(key)  # Hydra sweeps over `1,2` and `range(1, 3)`.
        text = {"None": "null"}.get(word.text, word.text)
        return read_part(word.file, text, (word.line, word.column), key)

    def _expanded(self) -> Word | None:
        """Removes quotes and expands a shell variable, or returns None if it cannot.

        A variable is expanded only if the script sets it once, to a plain word.
        """
        if self.file.path == COMMAND_LINE:
            return self
        word = self.cut(1, -1) if re.fullmatch("([\"']).*\\1", self.text) else self
        if (variable := _VARIABLE.fullmatch(word.text)) is None:
            return None if re.search("[$`\"']", word.text) else word
        setting = re.compile(rf"\s*(?:export )?{variable[1]}=(\S*)")
        lines = enumerate(map(setting.match, self.file.lines), 1)
        found = [Word(m[1], self.file, number, m.start(1)) for number, m in lines if m]
        return found[0]._expanded() if len(found) == 1 and "$" not in found[0].text else None


@dataclass(frozen=True)
class Flag:
    """An option and its values. `name` is normalised: `--batch-size` becomes `batch_size`."""

    name: str
    word: Word
    values: tuple[Word, ...]

    def as_value(self) -> Value:
        """Parses the flag's values. A flag without any is a switch, whose value is unknown."""
        key = f"--{self.name}"
        if not self.values:
            return Unknown(self.name)
        values = [word.as_value(key) for word in self.values]
        return values[0] if len(values) == 1 else Sequence.of(values, "list")


def flag_name(spelling: str) -> str:
    return spelling.lstrip("-").replace("-", "_")


def flags_in(words: list[Word]) -> Iterator[Flag]:
    for at, word in enumerate(words):
        if _FLAG.match(word.text):
            name, has_value, _ = word.text.partition("=")
            following = takewhile(lambda other: not _FLAG.match(other.text), words[at + 1 :])
            values = (word.cut(len(name) + 1),) if has_value else tuple(following)
            yield Flag(flag_name(name), word.cut(0, len(name)), values)


def assignments_in(words: list[Word]) -> Iterator[tuple[Word, Word]]:
    """The key and the value of each word like `model.width=8`."""
    for word in words:
        key, has_value, _ = word.text.partition("=")
        if not key.startswith("-") and (has_value or key.startswith("~")):
            yield word.cut(0, len(key)), word.cut(len(key) + 1)


def words_given(call: Invocation) -> list[Word] | None:
    """The script's arguments, or None if it is not known how it was started."""
    machine = call.machine
    script = next((m.path for m in machine.modules.values() if m.is_main), None)
    if script is None:
        return None
    return words_for(script, lambda path: machine.reader.ask(Workspace.small_text, path))


def words_for(script: str, text_of: Callable[[str], str | None]) -> list[Word] | None:
    """Finds the arguments that the run's command passes to `script`.

    If the command runs a shell script, they come from the only line in it that starts `script`.
    """
    if (text := text_of(COMMAND_LINE)) is None:
        return None
    file = ConfigFile(COMMAND_LINE, text)
    words = [Word(line, file, number) for number, line in enumerate(text.split("\n")[:-1], 1)]
    if not words or not words[0].text:
        return words[1:]
    if (own := _after(script, words)) is not None:
        return [*takewhile(lambda word: not _REDIRECTION.match(word.text), own)]
    at = next((at for at, w in enumerate(words) if w.text.endswith(_SHELL_SCRIPTS)), None)
    path = posixpath.normpath(words[at].text) if at is not None else "/"
    if at is None or path.startswith(("/", "..")) or (text := text_of(path)) is None:
        return None
    found = [_after(script, line) for line in _shell_commands(ConfigFile(path, text))]
    calls = [own for own in found if own is not None]
    if len(calls) != 1:
        return None
    return [w for own in calls[0] for w in (words[at + 1 :] if "$@" in own.text else [own])]


def _after(script: str, words: list[Word]) -> list[Word] | None:
    module = "." + script.removesuffix(".py").removesuffix("/__main__").replace("/", ".")
    for at, word in enumerate(words):
        path = "/" + posixpath.normpath(word.text.replace("\\", "/"))
        is_module = at and words[at - 1].text == "-m" and module.endswith(f".{word.text}")
        if is_module or f"/{script}".endswith(path) or path.endswith(f"/{script}"):
            return words[at + 1 :]
    return None


def _shell_commands(file: ConfigFile) -> Iterator[list[Word]]:
    words: list[Word] = []
    for number, line in enumerate(file.lines, 1):
        found = takewhile(lambda match: match[0][0] != "#", _SHELL_WORD.finditer(line))
        for match in found:
            if match[0] in ";|&<>":
                yield words
                words = []
            elif not (match[0].isdecimal() and line[match.end() :].startswith(">")):
                words.append(Word(match[0], file, number, match.start()))
        if not line.rstrip().endswith("\\"):
            yield words
            words = []


def overriding(call: Invocation, key: str, value: Value, declared: Span | None) -> Value:
    """Records that the command overrides `key`, which the project declares at `declared`."""
    if type(value) is not Unknown:
        operands = {"key": Operand(Text(key), declared or call.span)}
        call.machine.record("config.override", call.span, operands, value)
    return value


@builtin("sys.argv", attribute=True)
def _argv(call: Invocation) -> Value:
    words = words_given(call)
    if words is None:
        return Library("sys.argv")
    known = call.machine.memory["configs"]
    if "argv" not in known:
        items = [Text(VIRTUAL_ROOT + call.machine.trace.path), *(w.as_text("argv") for w in words)]
        known["argv"] = call.machine.allocate(Sequence.of(items, "list"))
    return known["argv"]
