import sys

import pytest
from tests.isolation.servers import Outside

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_a_replay_posts_only_once_the_editor_allows_it(editor, open_folder, tmp_path):
    with Outside(tmp_path) as outside:
        post = f"HTTPConnection({outside.web().partition('//')[2]!r})"
        program = f"from http.client import *\nc = {post}\nc.request('POST', '/')\nc.getresponse()"
        root = open_folder({"train.py": program})
        await editor.open(root / "train.py")
        for is_allowed in (False, True):
            editor.configure(allowNetwork=is_allowed)
            await editor.execute("replay", commandLine=f"{sys.executable} train.py")
            assert outside.requests == ["POST /"] * is_allowed
