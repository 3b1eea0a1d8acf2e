"""Marks as live all that running passages may use, going by names alone."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property

from torchsleuth.engine.liveness.leads import Leads

# A passage, by its file and its number there.
Place = tuple[str, int]

# The ways to get at any definition by a dotted name, which a command line may give.
_BUILDERS = frozenset(("instantiate", "LightningCLI", "locate", "resolve_name"))
_HYDRA_BUILDERS = frozenset(("call", "get_class", "get_method", "get_static_method", "get_object"))


class _File:
    def __init__(self, path: str, passages: Sequence[Leads]) -> None:
        self.passages = passages
        self.imported = {word for leads in passages for word in leads.traits.imported}
        self.bound = {word for leads in passages for word in leads.traits.bound}
        self.named: dict[str, list[Place]] = defaultdict(list)
        for number, leads in enumerate(passages):
            self.named[leads.traits.name].append((path, number))


class Spread:
    """Follows names from live passages to the definitions that have them, in any file."""

    def __init__(self, files: Mapping[str, Sequence[Leads]]) -> None:
        self._files = {path: _File(path, passages) for path, passages in files.items()}
        self.live: set[Place] = set()
        self.is_unbounded = False  # Live code may be told to run anything.
        self._pending: list[Place] = []
        self._named: dict[str, list[Place]] = defaultdict(list)
        self._heirs: dict[str, list[Place]] = defaultdict(list)
        self._modules: dict[str, list[str]] = defaultdict(list)
        self._originals: dict[str, set[str]] = defaultdict(set)
        self._mentioned: set[str] = set()
        for path, passages in files.items():
            for part in path.removesuffix(".py").split("/"):
                self._modules[part].append(path)
            for number, leads in enumerate(passages):
                self._index((path, number), leads)

    def _index(self, place: Place, leads: Leads) -> None:
        self._named[leads.traits.name].append(place)
        for base in leads.traits.bases:
            self._heirs[base].append(place)
        for original, alias in leads.traits.aliases:
            self._originals[alias].add(original)

    @property
    def vocabulary(self) -> frozenset[str]:
        """All the words that can lead to a definition or a module."""
        parts = (part for path in self._files for part in (*path.split("/"), module_name(path)))
        imported = (file.imported for file in self._files.values())
        return _BUILDERS.union(_HYDRA_BUILDERS, self._named, parts, ["__init__"], *imported)

    def reach(self, places: Iterable[Place]) -> None:
        for place in places:
            if place not in self.live:
                self.live.add(place)
                self._pending.append(place)

    def reach_functions(self, path: str, keys: Set[str]) -> None:
        """Marks as live the passages with these functions, named by `Syntax.function_keys`."""
        namesakes: Counter[str] = Counter()
        for number, leads in enumerate(self._files[path].passages if path in self._files else ()):
            for name in leads.traits.functions:
                if f"{name} {namesakes[name]}" in keys:
                    self.reach([(path, number)])
                namesakes[name] += 1

    def open_all(self) -> None:
        self._open(list(self._modules))

    def mention(self, words: Set[str]) -> None:
        fresh = words - self._mentioned
        self._mentioned |= fresh
        for word in fresh:
            if word in self._named:
                self.reach(self._named[word])
            if word in self._originals:
                self.mention(self._originals[word])

    def settle(self) -> None:
        while self._pending:
            path, number = self._pending.pop()
            file = self._files[path]
            leads = file.passages[number]
            self.mention(set(leads.words) - self._reach_siblings(leads, file))
            self._open(self._searched_by(leads, file))
            self.is_unbounded = self.is_unbounded or self._builds_by_name(leads, file)
            if leads.traits.searches_own_file:
                self._open_file(path)
            if leads.traits.searches_own_folder:
                self._open(path.split("/")[-2:-1])
            if leads.traits.ancestors:
                self._reach_heirs(leads.traits.ancestors)

    def loaded(self) -> set[str]:
        """The files that may be imported. Call `settle` first."""
        by_name = defaultdict(list)
        for path in self._files:
            by_name[module_name(path)].append(path)
        pending = [path for path, _ in self.live]
        pending += (path for word in self._mentioned for path in by_name.pop(word, ()))
        loaded = set()
        while pending:
            if (path := pending.pop()) not in loaded:
                loaded.add(path)
                for word in (*self._files[path].imported, *path.split("/")[:-1]):
                    pending += by_name.pop(word, ())
        return loaded

    def _reach_siblings(self, leads: Leads, file: _File) -> set[str]:
        """Marks the same-file definitions that the passage names as live.

        Returns the names that cannot mean another file's, such as each module's own `_test`.
        """
        names = file.named.keys() & leads.words
        for name in names:
            self.reach(file.named[name])
        return (names - file.imported).difference(leads.qualified)

    def _searched_by(self, leads: Leads, file: _File) -> Iterator[str]:
        """The modules that the passage searches or passes on, so that all in them may run."""
        passed_on = (last for first, last in leads.values if first in file.bound)
        for name in (*leads.traits.searched, *passed_on):
            yield name
            yield from self._originals.get(name, ())

    def _builds_by_name(self, leads: Leads, file: _File) -> bool:
        builders = self._builders_with_hydra if "hydra" in file.imported else self._builders
        return leads.traits.imports_anything or not builders.isdisjoint(leads.unquoted)

    @cached_property
    def _builders(self) -> frozenset[str]:
        return self._with_aliases(_BUILDERS)

    @cached_property
    def _builders_with_hydra(self) -> frozenset[str]:
        return self._with_aliases(_BUILDERS | _HYDRA_BUILDERS)

    def _with_aliases(self, names: frozenset[str]) -> frozenset[str]:
        return names.union(alias for alias, those in self._originals.items() if those & names)

    def _open(self, modules: Iterable[str]) -> None:
        for module in modules:
            for path in self._modules.pop(module, ()):
                self._open_file(path)

    def _open_file(self, path: str) -> None:
        """Marks all that the file defines or imports as live."""
        traits = [leads.traits for leads in self._files[path].passages]
        self.reach((path, number) for number, own in enumerate(traits) if own.kind != "main")
        self._open(name for own in traits for name in own.starred)

    def _reach_heirs(self, ancestors: Iterable[str]) -> None:
        pending = list(ancestors)
        while pending:
            heirs = self._heirs.pop(pending.pop(), [])
            self.reach(heirs)
            pending += (self._files[path].passages[number].traits.name for path, number in heirs)


def module_name(path: str) -> str:
    name = path.removesuffix("/__init__.py").rpartition("/")[2]
    return name.rpartition(".")[0] or name
