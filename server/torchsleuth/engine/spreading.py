"""Spreads life from passages that run to all that they may use, going by names alone."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import PurePosixPath

from torchsleuth.engine.passages import Passage
from torchsleuth.source.syntax import WORD

_ALIAS = re.compile(r"\b(\w+) +as +(\w+)")
_STAR = re.compile(r"\b(\w+) +import +\*")
_BASES = re.compile(r"^class +\w+\(([^:]*)", re.M)

# The ways to get at a definition without spelling its name.
_LOOKUP = re.compile(
    r"\b(?:getattr|vars|getmembers)\(\s*(?:\w+\.)*(\w+)\s*(?:\)|,(?!\s*[\"']\w+[\"']\s*[,)]))"
    r"|\b(\w+)\.__dict__"
)
_LOOKS_UP = frozenset(("getattr", "vars", "getmembers", "__dict__"))
_MAY_READ_OWN_NAMES = frozenset(("globals", "locals", "eval", "exec", "modules", "vars", "Fire"))
_OWN_NAMES = re.compile(
    r"(?<![.\w])(?:(?:globals|locals|eval|exec)\(|vars\(\))|modules\[__name__"
    r"|\bFire\(\s*(?:\)|\w+\s*=)"
)
# A dotted name that is neither called nor assigned.
_VALUE = re.compile(r"(?<![\w.])(\w+)(?:\.(\w+))*(?![\w.(]| *=[^=])")
_SOURCE_OF_IMPORT = re.compile(r"\bfrom +[\w.]+")
# The ways to get at any definition by a dotted name, which a command line may give.
_BUILDERS = frozenset(("instantiate", "LightningCLI", "locate", "resolve_name"))
_HYDRA_BUILDERS = frozenset(("call", "get_class", "get_method", "get_static_method", "get_object"))
_UNSPELLED_IMPORT = re.compile(r"\b(?:import_module|__import__)\((?!\s*f?[\"'][\w.])")
_IMPORTS_BY_NAME = frozenset(("import_module", "__import__", "spec_from_file_location", "runpy"))
_MODULE_NAME = re.compile(r"[\"']([\w./{}%]+)[\"']|\b(\w+)\.__(?:name|path)__")
_NEARBY = re.compile(r"(?<!\.)\b__(?:name|package|file|path)__")
_KNOWS_HEIRS = frozenset(("__subclasses__", "__init_subclass__", "metaclass"))


class Spread:
    """Follows names from live passages to the definitions that have them, in any file."""

    def __init__(self, files: dict[str, list[Passage]]) -> None:
        self._files = files
        self.live: set[Passage] = set()
        self.is_unbounded = False  # Live code may be told to run anything.
        self._pending: list[Passage] = []
        self._named: dict[str, list[Passage]] = defaultdict(list)
        self._heirs: dict[str, list[Passage]] = defaultdict(list)
        self._modules: dict[str, list[str]] = defaultdict(list)
        self._originals: dict[str, set[str]] = defaultdict(set)
        self._imported: dict[str, set[str]] = {}
        self._bound: dict[str, set[str]] = {}
        self._mentioned: set[str] = set()
        for path, passages in files.items():
            for part in path.removesuffix(".py").split("/"):
                self._modules[part].append(path)
            for passage in passages:
                self._index(passage)

    def _index(self, passage: Passage) -> None:
        self._named[passage.name].append(passage)
        if passage.name and (bases := _BASES.search(passage.text)):
            for base in WORD.findall(bases[1]):
                self._heirs[base].append(passage)
        for original, alias in _ALIAS.findall(passage.imports):
            self._originals[alias].add(original)

    def reach(self, passages: Iterable[Passage], *, is_outside: bool = False) -> None:
        for passage in passages:
            if passage not in self.live:
                self.live.add(passage)
                self._pending.append(passage)
            # A script may take the module's whole name from its command line.
            if is_outside and passage.kind != "import" and passage.words & _IMPORTS_BY_NAME:
                self._open(list(self._modules))

    def mention(self, words: Iterable[str]) -> None:
        fresh = set(words) - self._mentioned
        self._mentioned |= fresh
        for word in fresh:
            self.reach(self._named.get(word, ()))
            if word in self._originals:
                self.mention(self._originals[word])

    def settle(self) -> None:
        while self._pending:
            passage = self._pending.pop()
            self.mention(passage.words - self._reach_siblings(passage))
            self._open(self._searched_by(passage))
            self._open(self._passed_on_by(passage))
            self.is_unbounded = self.is_unbounded or self._builds_by_name(passage)
            if passage.words & _MAY_READ_OWN_NAMES and _OWN_NAMES.search(passage.text):
                self._open_file(passage.path)
            if passage.words & _KNOWS_HEIRS:
                self._reach_heirs(passage)

    @cached_property
    def loaded(self) -> set[str]:
        """The files that may be imported, once it has settled."""
        by_name = defaultdict(list)
        for path in self._files:
            by_name[PurePosixPath(path.removesuffix("/__init__.py")).stem].append(path)
        pending = [passage.path for passage in self.live]
        pending += (path for word in self._mentioned for path in by_name.pop(word, ()))
        loaded = set()
        while pending:
            if (path := pending.pop()) not in loaded:
                loaded.add(path)
                imports = " ".join(passage.imports for passage in self._files[path])
                for word in (*WORD.findall(imports), *path.split("/")[:-1]):
                    pending += by_name.pop(word, ())
        return loaded

    def _reach_siblings(self, passage: Passage) -> set[str]:
        """The names that can only mean its own file's definitions, as each module's `_test`."""
        siblings = self._files[passage.path]
        own = [other for other in siblings if other.name in passage.words]
        self.reach(own)
        if passage.path not in self._imported:
            self._imported[passage.path] = set(WORD.findall(" ".join(p.imports for p in siblings)))
        names = {other.name for other in own} - self._imported[passage.path]
        return {name for name in names if not any(m + name in passage.text for m in ".:'\"")}

    def _searched_by(self, passage: Passage) -> Iterator[str]:
        """The modules and packages in which it may look up a computed name."""
        words, file = passage.words, PurePosixPath(passage.path)
        if words & _LOOKS_UP:
            for called, dotted in _LOOKUP.findall(passage.text):
                yield called or dotted
                yield from self._originals.get(called or dotted, ())
        if words & _IMPORTS_BY_NAME and passage.kind != "import":
            for quoted, package in _MODULE_NAME.findall(passage.text):
                yield from WORD.findall(quoted or package)
            if _NEARBY.search(passage.text):
                yield file.parent.name

    def _bound_in(self, path: str) -> set[str]:
        """The names that the file's imports may bind."""
        if path not in self._bound:
            imports = " ".join(passage.imports for passage in self._files[path])
            self._bound[path] = set(WORD.findall(_SOURCE_OF_IMPORT.sub("", imports)))
        return self._bound[path]

    def _passed_on_by(self, passage: Passage) -> Iterator[str]:
        """What it imports and uses as a value. Whoever gets a module may call all that it holds."""
        bound = self._bound_in(passage.path)
        for first, last in _VALUE.findall(passage.code) if passage.words & bound else ():
            if first in bound:
                yield last or first
                yield from self._originals.get(last or first, ())

    def _builds_by_name(self, passage: Passage) -> bool:
        if passage.words & _IMPORTS_BY_NAME and _UNSPELLED_IMPORT.search(passage.text):
            return True
        builders = _BUILDERS
        if "hydra" in self._imported[passage.path]:
            builders |= _HYDRA_BUILDERS
        aliases = passage.words & self._originals.keys()
        used = passage.words & builders | {a for a in aliases if self._originals[a] & builders}
        return bool(used) and not used.isdisjoint(WORD.findall(passage.code))

    def _open(self, modules: Iterable[str]) -> None:
        for module in modules:
            for path in self._modules.pop(module, ()):
                self._open_file(path)

    def _open_file(self, path: str) -> None:
        """All that it defines or imports is live."""
        passages = self._files[path]
        self.reach(passage for passage in passages if passage.kind != "main")
        self._open(name for p in passages if p.kind == "import" for name in _STAR.findall(p.text))

    def _reach_heirs(self, passage: Passage) -> None:
        pending = [passage.name, *re.findall(r"\b(\w+)\.__subclasses__", passage.text)]
        while pending:
            heirs = self._heirs.pop(pending.pop(), [])
            self.reach(heirs)
            pending += (heir.name for heir in heirs)
