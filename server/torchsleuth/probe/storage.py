"""The recording's files, as both the probe and the server write them."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import stat
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

from .secrecy import commands
from .secrecy.known import Secrets
from .writers import draft_name

FORMAT_VERSION = 1
STORE = ".torchsleuth"
MANIFEST = "recording.json"
FILES = "files"
SNAPSHOT_MEMBER = "entries"
# A file beside a recording's folder, never exported, with the command and its secrets.
COMMAND_SUFFIX = ".command"
CLEANED_COMMAND = "cleaned_command"
DOTENV = ".env"
PRIVATE_FOLDER, PRIVATE_FILE = 0o700, 0o600
# A replay's process removes this file when it cannot write, which works even on a full disk.
NO_WRITE_FAILED = "no-write-failed"
# The pipes to and from a warm process.
ORDERS, ANSWERS = "orders", "answers"
# The folder in which its forks leave what they have compiled.
COMPILED = "compiled"
# Windows' "access is denied" and "being used by another process".
_IN_USE = (5, 32)
_READER_SECONDS = 2.0

ROOT_VARIABLE = "TORCHSLEUTH_ROOT"
RUN_VARIABLE = "TORCHSLEUTH_RUN"
PLAN_VARIABLE = "TORCHSLEUTH_PLAN"
WARM_VARIABLE = "TORCHSLEUTH_WARM"
BOOT_FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")

# Only these are kept: they change what is computed, and none of them holds a secret.
KEPT_VARIABLES = (
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_VISIBLE_DEVICES",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "PYTHONHASHSEED",
    "PYTHONPATH",
    "PYTORCH_CUDA_ALLOC_CONF",
)


def new_manifest(
    root: str,
    cwd: str,
    command: Sequence[str],
    environment: Mapping[str, str],
    device: str | None = None,
) -> dict[str, Any]:
    kept = {name: environment[name] for name in KEPT_VARIABLES if name in environment}
    search_path = users_search_path(kept.pop("PYTHONPATH", ""))
    if search_path:
        kept["PYTHONPATH"] = search_path
    return {
        "version": FORMAT_VERSION,
        "id": time.strftime("%Y%m%d-%H%M%S-") + os.urandom(3).hex(),
        "started": time.time(),
        "root": root,
        "cwd": os.path.relpath(cwd, root).replace(os.sep, "/"),
        "command": list(command),
        "environment": kept,
        "device": device,
    }


def secrets_at_hand(root: str) -> Secrets:
    """Returns the secrets in this process's environment and in the root's `.env`."""
    known = Secrets()
    known.learn_environment(os.environ)
    known.learn_file(os.path.join(root, DOTENV))
    return known


def role_of(root: str, arguments: Sequence[str]) -> str:
    """Returns a hash that identifies the same process in another run of the command."""
    from hashlib import sha256

    words = [word.replace(os.path.realpath(root), "") for word in arguments]
    role = repr([os.environ.get("RANK"), *words]).encode("utf-8", "replace")
    return sha256(role).hexdigest()[:16]


def users_search_path(value: str) -> str:
    """PYTHONPATH without the probe. Empty entries stay: they stand for the working folder."""
    entries = value.split(os.pathsep)
    return os.pathsep.join(entry for entry in entries if os.path.normpath(entry) != BOOT_FOLDER)


def recordings_folder(root: str) -> str:
    return os.path.join(root, STORE, "recordings")


def refuse_links(root: str) -> None:
    """Raises if the store is a link, which a cloned repository could point at any folder."""
    for folder in (os.path.join(root, STORE), recordings_folder(root)):
        if os.path.islink(folder):
            raise OSError(errno.ELOOP, f"{os.path.relpath(folder, root)} is a symbolic link")


def create_store(root: str) -> None:
    refuse_links(root)
    for folder in (os.path.join(root, STORE), recordings_folder(root)):
        os.makedirs(folder, PRIVATE_FOLDER, exist_ok=True)
    make_private(root)
    ignore = os.path.join(root, STORE, ".gitignore")
    if not os.path.exists(ignore):
        with replacing(ignore) as file:
            file.write(b"*\n")


def make_private(root: str) -> None:
    """Removes others' permissions, which a store from an archive or a checkout has."""
    store = os.path.join(root, STORE)
    if os.name != "nt" and _close_to_others(store):
        for parent, folders, files in os.walk(store):
            for name in (*folders, *files):
                _close_to_others(os.path.join(parent, name))


def _close_to_others(path: str) -> bool:
    with contextlib.suppress(OSError):
        mode = os.lstat(path).st_mode
        if mode & 0o077 and not stat.S_ISLNK(mode):
            os.chmod(path, stat.S_IMODE(mode) & ~0o077)
            return True
    return False


def create_recording(manifest: Mapping[str, Any]) -> None:
    """The folder appears with its manifest, or not at all. Several ranks may try at once."""
    import shutil

    create_store(manifest["root"])
    folder = os.path.join(recordings_folder(manifest["root"]), manifest["id"])
    draft = draft_name(folder)
    try:
        os.mkdir(draft, PRIVATE_FOLDER)
        write_json(os.path.join(draft, MANIFEST), set_secrets_aside(manifest, folder))
        os.rename(draft, folder)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        if not os.path.isdir(folder):
            raise


def set_secrets_aside(
    manifest: Mapping[str, Any], folder: str, known: Secrets | None = None
) -> dict[str, Any]:
    """Returns the manifest without secrets, and saves the real command beside `folder`."""
    if known is None:
        known = secrets_at_hand(manifest["root"])
    fields = dict(manifest)
    command = commands.without_secrets(fields.pop(CLEANED_COMMAND, manifest["command"]), known)
    if command != manifest["command"]:
        write_json(folder + COMMAND_SUFFIX, {"command": manifest["command"]})
    return {**fields, "command": command}


def open_private(path: str) -> IO[bytes]:
    """A new file that only its owner can read."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    return open(os.open(path, flags, PRIVATE_FILE), "wb")


@contextlib.contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A file that appears whole or not at all. A link at `path` is replaced, not followed."""
    with drafting(path) as draft:
        with open_private(draft) as file:
            yield file
        put_in_place(draft, path)


@contextlib.contextmanager
def drafting(path: str) -> Iterator[str]:
    """The name for a draft beside `path`. A draft that was not put in place is removed."""
    draft = draft_name(path)
    try:
        yield draft
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def put_in_place(draft: str, path: str) -> None:
    """Retries, as Windows refuses while the old file is being read, and the server polls some."""
    deadline = time.monotonic() + _READER_SECONDS
    while True:
        try:
            return os.replace(draft, path)
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE or time.monotonic() > deadline:
                raise
            time.sleep(0.002)


def write_json(path: str, document: object) -> None:
    with replacing(path) as file:
        file.write(json.dumps(document).encode("ascii"))


@contextlib.contextmanager
def admitting_failure(folder: str) -> Iterator[None]:
    """Reports a failed write in `folder` to the server, and hides it from the program."""
    try:
        yield
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(os.path.join(folder, NO_WRITE_FAILED))
