"""Everything that an analysis reads from outside, with a record of it, so that reuse is safe."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from torchsleuth.findings import InputError, Problem
from torchsleuth.findings.command_line import COMMAND_LINE
from torchsleuth.source.discovery import SOURCE_SUFFIXES
from torchsleuth.source.installed.packages import Stamp
from torchsleuth.source.outline import Outline
from torchsleuth.source.parsing import parse
from torchsleuth.source.project import Project
from torchsleuth.source.resolution import Resolver
from torchsleuth.source.search_paths import module_on_extended_path
from torchsleuth.source.syntax import Syntax
from torchsleuth.source.versions import Version, Versions

_KEPT_CHARACTERS = 1_000_000  # Their syntax trees take some forty times as many bytes.
MAX_CONFIG_BYTES = 64 * 1024
_SIGNS_OF_TORCH = ("torch", "transformers", "lightning", ".backward(", ".cuda(", ".zero_grad(")

Answer = TypeVar("Answer")
Question = tuple[Any, ...]
# Digests of answers. A question names its method as a string, so it works in any process.
Digests = dict[tuple[str, ...], str]


def _uses_torch(text: str) -> bool:
    return any(sign in text for sign in _SIGNS_OF_TORCH)


def _is_plain_source(path: str) -> bool:
    """Whether it is a source file that cannot pin versions, as `setup.py` can."""
    return path.endswith(SOURCE_SUFFIXES) and path != "setup.py"


class Parsed:
    """A file's syntax, kept for as long as its text stays the same."""

    def __init__(self, path: str, text: str) -> None:
        self.syntax: Syntax
        self.syntax, self.problem = parse(path, text)

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.syntax)

    @cached_property
    def uses_torch(self) -> bool:
        return _uses_torch(self.syntax.text)


class Workspace:
    """One snapshot of a project. Each question is answered once."""

    def __init__(self, project: Project, parses: dict[str, Parsed]) -> None:
        self.project = project
        self.versions = Versions(project)
        self.resolver = Resolver(project)
        self.parses: dict[str, Parsed] = {}
        self.unreadable: dict[str, Problem] = {}
        self._earlier_parses = parses
        self._answers: dict[Question, Any] = {}
        self._digests: Digests = {}
        self._mentions: dict[str, tuple[str, ...]] = {}

    def inherit(self, earlier: Workspace, edited: Collection[str]) -> None:
        """Copies the still valid answers of a snapshot that differs only in `edited` files."""
        is_same_layout = self.project.paths == earlier.project.paths
        if not is_same_layout or not all(map(_is_plain_source, edited)):
            return
        texts = [(earlier.text(path) or "", self.text(path) or "") for path in edited]

        def keeps_word(word: str) -> bool:
            return all(old and new and (word in old) == (word in new) for old, new in texts)

        self.versions, self.resolver = earlier.versions, earlier.resolver
        self._digests = {
            question: digest
            for question, digest in earlier._digests.items()
            if question[0] in _ABOUT_LAYOUT
            or (question[0] in _ABOUT_ONE_FILE and question[1] not in edited)
            or (question[0] == Workspace.mentioning.__name__ and keeps_word(question[1]))
        }
        self._mentions = {w: paths for w, paths in earlier._mentions.items() if keeps_word(w)}

    def with_texts(self, texts: Mapping[str, str]) -> Workspace:
        """A temporary snapshot with these texts, which reuses the parses of other files."""
        later = Workspace(self.project.edited(texts), self._earlier_parses | self.parses)
        if later.project.paths == self.project.paths:
            later.resolver = self.resolver
            if all(map(_is_plain_source, texts)):
                later.versions = self.versions
        return later

    def answer(self, question: Question) -> Any:
        if question not in self._answers:
            method: Callable[..., Any] = question[0]
            self._answers[question] = method(self, *question[1:])
        return self._answers[question]

    def still_holds(self, answers: dict[Question, Any]) -> bool:
        return all(self.answer(question) == old for question, old in answers.items())

    def agrees_with(self, digests: Digests) -> bool:
        return digests.items() <= self._digests.items() or all(
            self.digest(question) == old for question, old in digests.items()
        )

    def changed_since(self, digests: Digests) -> list[tuple[str, ...]]:
        """The questions that have another answer now."""
        return [
            question
            for question, old in digests.items()
            if self._digests.get(question) != old and self.digest(question) != old
        ]

    def files_changed_since(self, digests: Digests) -> set[str]:
        return {
            question[1]
            for question, old in digests.items()
            if self._digests.get(question) != old
            if question[0] in _ABOUT_ONE_FILE and self.digest(question) != old
        }

    def digest(self, question: tuple[str, ...]) -> str:
        if question not in self._digests:
            name, *arguments = question
            method = Workspace.text if name == "parsed" else getattr(Workspace, name)
            answer = self.answer((method, *arguments))
            spelled = f"'{answer}" if type(answer) is str else ascii(answer)
            data = spelled.encode("utf-8", "surrogatepass")
            self._digests[question] = hashlib.blake2b(data, digest_size=12).hexdigest()
        return self._digests[question]

    def parses_to_keep(self) -> dict[str, Parsed]:
        """This snapshot's parses and, as far as there is room, the latest earlier ones."""
        room = _KEPT_CHARACTERS - sum(len(kept.syntax.text) for kept in self.parses.values())
        earlier = []
        for path, kept in reversed(self._earlier_parses.items()):
            if path not in self.parses and (room := room - len(kept.syntax.text)) >= 0:
                earlier.append((path, kept))
        return dict(reversed(earlier)) | self.parses

    def parsed(self, path: str) -> Parsed | None:
        if path not in self.parses:
            text = self.text(path)
            if text is None:
                return None
            earlier = self._earlier_parses.get(path)
            unchanged = earlier is not None and earlier.syntax.text == text
            self.parses[path] = earlier if earlier and unchanged else Parsed(path, text)
        return self.parses[path]

    def text(self, path: str) -> str | None:
        try:
            return self.project.text(path)
        except InputError as error:
            self.unreadable[path] = Problem(str(error), path)
            return None

    def small_text(self, path: str) -> str | None:
        """A configuration file; None if it is missing, or so large that it must hold data."""
        text = self.text(path) if path != COMMAND_LINE or path in self.project.buffers else None
        return text if text is not None and len(text) <= MAX_CONFIG_BYTES else None

    def configs_in(self, folder: str) -> tuple[str, ...]:
        """The YAML files there, without their endings."""
        return tuple(sorted(file.stem for file in (self.project.root / folder).glob("*.yaml")))

    def top_module(self, folder: str, script_folder: str, name: str) -> str | None:
        return self.resolver.top_module(folder, script_folder, name)

    def module_on_extended_path(self, path: str, name: str) -> str | None:
        candidates = self.resolver.files_named(name)
        parsed = self.parsed(path) if candidates else None
        if parsed is None:
            return None
        found = module_on_extended_path(self.project.root, parsed.syntax, name, candidates)
        return found if found and self.project.exists(found) else None

    def submodule(self, folder: str, name: str) -> str | None:
        return self.resolver.submodule(folder, name)

    def paths(self) -> tuple[str, ...]:
        return self.project.paths

    def survey(self) -> tuple[str, ...]:
        return tuple(self.project.survey)

    def exists(self, path: str) -> bool:
        return self.project.exists(path)

    def is_package(self, folder: str) -> bool:
        return self.resolver.is_package(folder)

    def mentioning(self, word: str) -> tuple[str, ...]:
        if word not in self._mentions:
            texts = ((path, self.text(path)) for path in self.project.paths)
            self._mentions[word] = tuple(
                p for p, text in texts if text is not None and word in text
            )
        return self._mentions[word]

    def uses_torch(self) -> bool:
        texts = (self.text(path) or "" for path in self.project.paths)
        return bool(self.project.buffers) or any(map(_uses_torch, texts))

    def problem(self, path: str) -> Problem | None:
        """Why a file cannot be read."""
        return self.unreadable.get(path) if self.text(path) is None else None

    def libraries(self) -> tuple[str, ...]:
        return self.versions.sources

    def version(self, name: str) -> Version | None:
        return self.versions.effective(name)

    def lacks(self, module: str) -> bool:
        return module not in sys.stdlib_module_names and self.versions.lacks(module)

    def package_stamp(self, name: str) -> Stamp:
        return self.versions.packages.stamp(name)


def _names(*questions: Callable[..., object]) -> frozenset[str]:
    return frozenset(question.__name__ for question in questions)


# An edit never changes an answer about the layout, nor one about a single other file.
_ABOUT_LAYOUT = _names(
    Workspace.paths,
    Workspace.survey,
    Workspace.top_module,
    Workspace.submodule,
    Workspace.exists,
    Workspace.is_package,
    Workspace.libraries,
    Workspace.lacks,
    Workspace.package_stamp,
)
_ABOUT_ONE_FILE = _names(
    Workspace.parsed,
    Workspace.text,
    Workspace.small_text,
    Workspace.problem,
    Workspace.module_on_extended_path,
)


class Reader(NamedTuple):
    """A workspace as one piece of analysis sees it; `answers` is all that it depends on."""

    workspace: Workspace
    answers: dict[Question, Any]

    def ask(self, method: Callable[..., Answer], *arguments: str) -> Answer:
        """Calls a method of `Workspace`, and records the answer as a dependency."""
        question = (method, *arguments)
        answer: Answer = self.workspace.answer(question)
        self.answers[question] = answer
        return answer

    def digests(self) -> Digests:
        named = ((method.__name__, *arguments) for method, *arguments in self.answers)
        return {question: self.workspace.digest(question) for question in named}
