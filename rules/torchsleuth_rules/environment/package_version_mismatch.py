from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from torchsleuth.engine.rule import Failure, Rule, Signature
from torchsleuth.findings import Evidence, Finding, Related
from torchsleuth_rules.support.wording import code

if TYPE_CHECKING:
    from torchsleuth_rules.environment.installed import Installed, Package

_LIBRARY_FILE = re.compile(r"(?:[A-Za-z]:)?[/\\][^\s:'\"()]{1,400}\.(?:so|pyd|dylib)\b")
# Modules that only load what another package asks for, and so are not blamed as the user.
_LOADERS = ("torch", "numpy", "google", "importlib", "pkg_resources")
_PROVIDERS = {"torch": "torch", "numpy": "numpy", "protobuf": "protobuf"}
_COMPANIONS = ("torchvision", "torchaudio", "torchtext", "torchcodec")
_TORCH_SYMBOL = r"_{0,2}Z\w{0,4}?(?:2at|3c10|5torch|6caffe2)|THP"


class PackageVersionMismatch(Rule):
    """Two installed packages were not made for each other.

    torchvision, torchaudio, flash-attn and other extensions are compiled against one release and
    one build of torch, and many packages against one major release of NumPy. A pure Python package
    may import what another has dropped. No line of the project is at fault.

    The finding names both versions and what the one requires of the other. They are read from the
    metadata beside the traceback's files, if those are on this machine. Nothing is imported.
    """

    name = "package-version-mismatch"
    advice = ("Install the two packages in one command, so that the installer picks a pair.",)
    signatures = (
        Signature(r"operator (?P<user>\w+)::(?P<torch>\w+) does not exist", priority=2),
        Signature(r"No such operator (?P<user>torch\w+)::(?P<torch>\w+)", priority=2),
        Signature(r"(?P<torch>Couldn.?t load custom C\+\+ ops)", priority=2),
        Signature(
            r"partially initialized module .?(?P<user>torchvision).? .{0,300}has no attribute "
            r".?(?P<torch>extension)",
            priority=3,
        ),
        Signature(
            rf"(?:undefined symbol|Symbol not found): (?P<torch>{_TORCH_SYMBOL})", priority=2
        ),
        Signature(
            r"(?P<native>undefined symbol|Symbol not found|specified procedure could not be found"
            r"|Could not load this library)",
            priority=1,
        ),
        Signature(
            r"(?P<numpy>compiled using NumPy 1\.x|_?ARRAY_?API not found|Numpy is not available"
            r"|numpy\.(?:dtype|ndarray|ufunc) size changed|compiled against (?:API|ABI) version"
            r"|numpy\._?core\.(?:multiarray|umath) failed to import)",
            priority=2,
        ),
        Signature(r"(?P<protobuf>Descriptors cannot (?:not )?be created directly)", priority=2),
        Signature(
            r"(?P<stated>[\w.-]{1,60})[<>=!~][^ ]{1,80} is required for a normal functioning",
            priority=2,
        ),
        Signature(
            r"cannot import name .?(?P<name>\w+).? from .?(?!partially)(?P<module>[a-z][\w.]*)",
            priority=2,
        ),
        Signature(r"No module named .?(?P<module>\w+)\.(?P<name>[\w.]+)", priority=2),
        Signature(
            r"(?<!initialized )module .?(?P<module>[a-z][\w.]*).? has no attribute .?(?P<name>\w+)",
            priority=2,
        ),
        Signature(r"(?P<module>np)\.(?P<name>\w+) was removed in the NumPy", priority=2),
    )

    def diagnose(self, failure: Failure) -> Finding | None:
        from torchsleuth_rules.environment.installed import Installed

        details, frames = failure.details, failure.incident.frames
        binaries = _LIBRARY_FILE.findall(failure.incident.message[:4000])[:2]
        installed = Installed([*binaries, *(frame.path for frame in frames)])
        provider = next((name for key, name in _PROVIDERS.items() if key in details), "")
        if not provider and "module" in details:
            return self._missing_name(failure, installed)
        paths = [*binaries, *(frame.path for frame in reversed(frames))]
        modules = [module for module in map(installed.module_at, paths) if module]
        user = details.get("user") or next((m for m in modules if m not in _LOADERS), "")
        if "is not available" in details.get("numpy", ""):
            user = "torch"
        provider = provider or details.get("stated") or "torch" * (user in _COMPANIONS)
        if not provider:
            return None
        return self._pair(failure, installed, user, provider, "")

    def _missing_name(self, failure: Failure, installed: Installed) -> Finding | None:
        """Reports a name that one installed package needs and another lacks.

        If the project's own code asks for it, it is a typo or outdated code, which other rules
        report.
        """
        module = re.sub(r"^np$", "numpy", failure.details["module"])
        provider, frames = module.partition(".")[0], failure.incident.frames
        lacked = code(f"{module}.{failure.details['name']}")
        # A module's `__getattr__` raises on behalf of whoever asked.
        askers = [
            frame
            for frame in frames
            if frame.function != "__getattr__" and not re.search("^<frozen|importlib", frame.path)
        ]
        user = installed.module_at(askers[-1].path) if askers else ""
        if not user or user == provider or _is_the_projects(provider, failure):
            return None
        # A name that comes from a config or a pickle is not the asking package's fault.
        source, word = askers[-1].source, failure.details["name"].rpartition(".")[2]
        is_spelled = not source or word in source or source.startswith(("from ", "import "))
        return self._pair(failure, installed, user, provider, lacked) if is_spelled else None

    def _pair(
        self, failure: Failure, installed: Installed, user: str, provider: str, lacked: str
    ) -> Finding:
        one = installed.providing(user) if user else None
        other = installed.providing(provider)
        recorded = failure.observation.torch_version if failure.observation else ""
        first = str(one or user or "a compiled package")
        second = str(other or f"{provider} {recorded * (provider == 'torch')}".strip())
        wanted = one.requirement_on(other) if one and other else None
        if wanted and other and not other.meets(wanted):
            message = f"{first} requires {other.name}{wanted.specifier}, but {second} is installed"
            advice = [f"Install `{other.name}{wanted.specifier}`, or a {user} for {second}."]
        elif lacked:
            message = f"{first} uses {lacked}, which {_some(second, other)} does not have"
            advice = [f"Update {user}, or install a {provider} from the time of its release."]
        elif "stated" in failure.details:
            return self.finding(failure.incident.headline, failure.site, certainty="unknown")
        else:
            message = f"{first} was not built for {_some(second, other)}"
            advice = [_rebuilding(user or "the package", provider)]
        packages = [package for package in (one, other) if package]
        evidence = [Evidence("source", f"{p} is installed in {p.folder}") for p in packages]
        if not (one and other):
            advice.append(
                f"`pip list` shows the versions of {user or 'that package'} and {provider}."
            )
        return self.finding(
            message,
            failure.site,
            certainty="unknown",
            related=[found for package in packages for found in _pins(failure, package)],
            evidence=evidence,
            advice=advice,
        )


def _is_the_projects(module: str, failure: Failure) -> bool:
    """Whether a file of the project hides the package of that name."""
    paths = failure.facts.project.paths if failure.facts else ()
    return f"{module}.py" in paths or f"{module}/__init__.py" in paths


def _some(text: str, package: Package | None) -> str:
    return text if package or " " in text else f"the installed {text}"


def _rebuilding(user: str, provider: str) -> str:
    if provider == "numpy":
        return f"Update {user} to a build for this NumPy; one from before 2024 needs `numpy<2`."
    if provider == "protobuf":
        return f"Update {user}, or install `protobuf<3.21`."
    if user in _COMPANIONS:
        return (
            f"Install torch and {user} in one command and from one index, so that both the "
            "release and the build (CPU, or one CUDA release) agree."
        )
    return (
        f"Install the build of {user} for this torch and CUDA release, or compile it again with "
        "`pip install --force-reinstall --no-deps --no-build-isolation --no-cache-dir`."
    )


def _pins(failure: Failure, package: Package) -> Iterator[Related]:
    pin = failure.facts.versions.pinned(package.name) if failure.facts else None
    if pin is not None:
        yield Related(pin.location, f"the project pins {package.name}{pin}")
