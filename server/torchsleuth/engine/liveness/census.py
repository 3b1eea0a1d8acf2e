"""Finds a whole project's live code, and keeps the result for as long as no edit can change it."""

from __future__ import annotations

import hashlib
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

from torchsleuth.engine.liveness.leads import Leads, leads_of
from torchsleuth.engine.liveness.passages import passages_of
from torchsleuth.engine.liveness.spreading import Place, Spread
from torchsleuth.source.discovery import SOURCE_SUFFIXES
from torchsleuth.source.syntax import WORD
from torchsleuth.source.units import Reached, merged
from torchsleuth.source.workspace import Digests, Reader, Workspace

TEST = re.compile(r"(?:^|/)(?:tests?/|test_[^/]*$|conftest\.py$)|_test\.py$")

_MOST_CONFIGS_IN_A_FOLDER = 500  # A folder with more files of one kind holds data, not configs.
_TOOLING = ("setup.py", "conf.py", "noxfile.py")
_PROGRAM_NAME = re.compile(r"main|train|finetun|eval|infer|predict|^run|^cli$")
_SHEBANG = re.compile(r"#!.*\b(?:i?python|uv run)")
_MODULE_LAUNCH = re.compile(r"-m[\s\"',]+[\w.]*?(\w+)(?![\w.])")
_FILE_LAUNCH = re.compile(r"\b(\w+)\.py\b")
_REMEMBERED_TEXTS = 2048


class Census(NamedTuple):
    """The project's live code, as plain data. The last four fields record its inputs.

    `signatures` has a digest of each source file's leads, as far as they are in `vocabulary`.
    `reached` are the functions that each script entered.
    """

    used_packages: frozenset[str]
    demos: frozenset[str]
    live: frozenset[Place]
    loaded: frozenset[str]
    is_unbounded: bool
    inputs: Digests
    vocabulary: frozenset[str]
    signatures: dict[str, str]
    reached: Mapping[str, Reached]


class _Cut(NamedTuple):
    text: str
    leads: list[Leads]
    by_text: dict[str, Leads]


class Registrar:
    """Keeps the `latest` census, and each file's leads, from one snapshot to the next."""

    def __init__(self) -> None:
        self.latest: Census | None = None
        self._cuts: dict[str, _Cut] = {}

    def census(self, workspace: Workspace, reached: Mapping[str, Reached]) -> Census:
        latest, counting = self.latest, _Counting(Reader(workspace, {}), self._cuts)
        if latest is None or latest.reached != reached or not counting.confirms(latest):
            latest = self.latest = counting.census(reached, latest)
        return latest


def package_of(reader: Reader, path: str) -> str:
    """The name of the file's outermost package, or "". A notebook is in no package."""
    folders = path.split("/")[:-1] if path.endswith(".py") else []
    for depth, name in enumerate(folders, 1):
        if reader.ask(Workspace.is_package, "/".join(folders[:depth])):
            return name
    return ""


class _Counting:
    def __init__(self, reader: Reader, cuts: dict[str, _Cut]) -> None:
        self._reader = reader
        self._cuts = cuts

    def confirms(self, census: Census) -> bool:
        """Whether the census still holds, as it does after edits that change no leads."""
        workspace = self._reader.workspace
        changed = workspace.changed_since(census.inputs)
        for name, *about in changed:
            if name != Workspace.text.__name__ or about[0] not in census.signatures:
                return False
            if self._signature(about[0], census.vocabulary) != census.signatures[about[0]]:
                return False
        census.inputs.update((question, workspace.digest(question)) for question in changed)
        return True

    def census(self, reached: Mapping[str, Reached], earlier: Census | None) -> Census:
        demos = self._demos()
        spread = self._spread(demos, (by for path, by in reached.items() if path not in demos))
        vocabulary = spread.vocabulary
        kept = self._lasting_signatures(earlier, vocabulary) if earlier else {}
        signatures = {p: kept.get(p) or self._signature(p, vocabulary) for p in self._files}
        return Census(
            self._used_packages(),
            demos,
            frozenset(spread.live),
            frozenset(spread.loaded()),
            spread.is_unbounded,
            self._reader.digests(),
            vocabulary,
            signatures,
            reached,
        )

    def _lasting_signatures(self, earlier: Census, vocabulary: frozenset[str]) -> dict[str, str]:
        if earlier.vocabulary != vocabulary or earlier.signatures.keys() != self._files.keys():
            return {}
        changed = self._reader.workspace.files_changed_since(earlier.inputs)
        return {path: kept for path, kept in earlier.signatures.items() if path not in changed}

    def _signature(self, path: str, vocabulary: frozenset[str]) -> str:
        leads = [own.within(vocabulary) for own in self._leads(path)]
        launched = () if package_of(self._reader, path) else _launched_by(self._text(path))
        spelled = ascii((leads, sorted(launched)))
        return hashlib.blake2b(spelled.encode(), digest_size=12).hexdigest()

    def _text(self, path: str) -> str:
        return self._reader.ask(Workspace.text, path) or ""

    def _small_text(self, path: str) -> str:
        return self._reader.ask(Workspace.small_text, path) or ""

    def _leads(self, path: str) -> list[Leads]:
        text, cut = self._text(path), self._cuts.get(path)
        if cut is None or cut.text != text:
            known, passages = cut.by_text if cut else {}, passages_of(text)
            by_text = {p.text: known.get(p.text) or leads_of(p) for p in passages}
            cut = self._cuts[path] = _Cut(text, [by_text[p.text] for p in passages], by_text)
        return cut.leads

    def _is_python(self, path: str) -> bool:
        if posixpath.splitext(path)[1]:
            return path.endswith(SOURCE_SUFFIXES)
        return bool(_SHEBANG.match(self._small_text(path)))

    @cached_property
    def _files(self) -> dict[str, list[Leads]]:
        surveyed = filter(self._is_python, self._reader.ask(Workspace.survey))
        paths = sorted({*self._reader.ask(Workspace.paths), *surveyed})
        return {path: self._leads(path) for path in paths}

    @cached_property
    def _loose(self) -> set[str]:
        """The source files that are in no package."""
        return {path for path in self._files if not package_of(self._reader, path)}

    @cached_property
    def _others(self) -> list[str]:
        """The other files that may name code, without those that are taken for data."""
        with_code = {folder for path in self._files for folder in _folders_of(path)}
        kinds = defaultdict(list)
        for path in self._reader.ask(Workspace.survey):
            if path not in self._files:
                folder, ending = posixpath.dirname(path), posixpath.splitext(path)[1]
                if ending == ".json":  # A dataset's files may be spread over many small folders.
                    folder = next((f for f in _folders_of(path) if f not in with_code), folder)
                kinds[folder, ending].append(path)
        few = (paths for paths in kinds.values() if len(paths) <= _MOST_CONFIGS_IN_A_FOLDER)
        return [path for paths in few for path in paths]

    def _imported_by(self, paths: Iterable[str]) -> frozenset[str]:
        passages = (leads for path in paths for leads in self._files[path])
        return frozenset(word for leads in passages for word in leads.traits.imported)

    def _used_packages(self) -> frozenset[str]:
        """The names that scripts import. Any other package may have callers outside the project."""
        return self._imported_by(
            path
            for path in self._loose
            if not TEST.search(path) and posixpath.basename(path) not in _TOOLING
            if any(p.traits.kind in ("main", "code") and p.traits.calls for p in self._files[path])
        )

    def _demos(self) -> frozenset[str]:
        """Modules with a main guard that are imported, and show no sign of being programs."""
        mains = {
            path: posixpath.basename(path).removesuffix(".py")
            for path, passages in self._files.items()
            if path not in self._loose and not TEST.search(path)
            if any(leads.traits.kind == "main" for leads in passages)
            if not any(leads.traits.is_like_a_program for leads in passages)
        }
        if not mains:
            return frozenset()
        texts = (*map(self._small_text, self._others), *map(self._text, self._loose))
        modules = self._imported_by(self._files).difference(*map(_launched_by, texts))
        return frozenset(
            p for p, stem in mains.items() if stem in modules and not _PROGRAM_NAME.search(stem)
        )

    def _spread(self, demos: frozenset[str], reached: Iterable[Reached]) -> Spread:
        spread = Spread(self._files)
        for path, passages in self._files.items():
            if path in self._loose:
                spread.reach((path, number) for number in range(len(passages)))
                # A script may take the module's whole name from its command line.
                if any(leads.traits.imports_by_name for leads in passages):
                    spread.open_all()
            elif not TEST.search(path):  # Its own tests do not show what a package is used for.
                running = ("code",) if path in demos else ("code", "main")
                spread.reach((path, n) for n, p in enumerate(passages) if p.traits.kind in running)
        for path, keys in merged(reached).items():
            spread.reach_functions(path, keys)
        for path in self._others:
            if not path.endswith((".md", ".rst")):
                spread.mention(_words_in(self._small_text(path)))
        spread.mention({"__getattr__"})  # Python itself calls a module's `__getattr__`.
        spread.settle()
        return spread


def _folders_of(path: str) -> Iterable[str]:
    """The folders that a file is in, outermost first and without the root."""
    return accumulate(path.split("/")[:-1], posixpath.join)


@lru_cache(maxsize=_REMEMBERED_TEXTS)
def _words_in(text: str) -> frozenset[str]:
    return frozenset(WORD.findall(text))


@lru_cache(maxsize=_REMEMBERED_TEXTS)
def _launched_by(text: str) -> frozenset[str]:
    lines = "\n".join(line for line in text.split("\n") if ".py" in line)
    return frozenset((*_MODULE_LAUNCH.findall(text), *_FILE_LAUNCH.findall(lines)))
