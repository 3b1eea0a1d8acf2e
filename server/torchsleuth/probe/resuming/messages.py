"""Sends messages from a replay's processes to the server, as small files in the replay's folder."""

from __future__ import annotations

import os

from .. import storage


def tell(folder: str, event: str, value: object = True) -> None:
    with storage.admitting_failure(folder):
        storage.write_json(os.path.join(folder, event), value)
