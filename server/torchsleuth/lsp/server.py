"""The server's entry point, which imports as little as it can."""

from __future__ import annotations

import os
import sys

from torchsleuth.engine.workers.process import PACKAGE_HOME, WorkerProcess


def serve() -> None:
    """Speaks LSP over standard input and output until the client leaves."""
    _forget_working_folder()
    # The worker loads the engine on another core while this process loads pygls.
    analyst = WorkerProcess("analysis", "torchsleuth.lsp.worker")
    from torchsleuth.lsp.routes import run_server

    run_server(analyst)


def _forget_working_folder() -> None:
    """Takes the working folder off `sys.path`, so the project's files are never imported."""
    here = os.path.realpath(os.getcwd())
    if here != os.path.realpath(PACKAGE_HOME):
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry or ".") != here]
