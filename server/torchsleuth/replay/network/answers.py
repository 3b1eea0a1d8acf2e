"""Makes up the response to a request that is held back, so that the program can carry on."""

from __future__ import annotations

import json
from contextlib import suppress

from torchsleuth.probe.protection.answers import MADE_UP_ID, MARK
from torchsleuth.replay.network.requests import Request

_NAMES = {"experiment_id": MADE_UP_ID, "name": MADE_UP_ID, "lifecycle_stage": "active"}
_ARTIFACTS = f"mlflow-artifacts:/{MADE_UP_ID}"
_RUN = {"run_id": MADE_UP_ID, "run_name": MADE_UP_ID, "artifact_uri": _ARTIFACTS, **_NAMES}
_MODEL = {"model_id": MADE_UP_ID, "artifact_uri": _ARTIFACTS, "status": 1, **_NAMES}
_REPOSITORY = f"{MADE_UP_ID}/{MADE_UP_ID}"
# Extra fields for clients that check a response's shape, keyed by a part of the URL's path.
_FIELDS: dict[str, dict[str, object]] = {
    "/mlflow/": {"experiment": _NAMES, "run": {"info": _RUN}, "model": {"info": _MODEL}, **_NAMES},
    "/api/repos/create": {"url": _REPOSITORY},
    "/commit/": {"commitUrl": _REPOSITORY, "commitOid": MADE_UP_ID},
}


def answer_to(request: Request, body: bytes) -> bytes:
    fields: dict[str, object] = {"ok": True, "id": MADE_UP_ID, "stand_in": MARK}
    for part, more in _FIELDS.items():
        fields.update(more if part in request.path else {})
    if "/preupload/" in request.path:
        # The Hugging Face hub's client asks how to send each file.
        with suppress(ValueError, LookupError, TypeError):
            ignored = {"uploadMode": "regular", "shouldIgnore": True}
            fields["files"] = [{"path": f["path"], **ignored} for f in json.loads(body)["files"]]
    content = json.dumps(fields).encode()
    head = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nConnection: close\r\n"
    return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(content), content)
