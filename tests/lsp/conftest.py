"""One server serves most tests, each in a workspace folder of its own."""

import pytest_asyncio
from tests.lsp.editor import started_editor


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def shared_editor():
    async with started_editor() as editor:
        yield editor


@pytest_asyncio.fixture(loop_scope="session")
async def editor(shared_editor):
    shared_editor.client.messages.clear()
    shared_editor.client.log_messages.clear()
    shared_editor.questions.clear()
    yield shared_editor
    for uri in list(shared_editor.texts):
        shared_editor.close(uri)
    shared_editor.answer = lambda choices: None
    shared_editor.configure()
    await shared_editor.execute("dismiss")
    assert not [message for message in shared_editor.messages if "rror in server" in message]
    assert not [message for message in shared_editor.messages if "internal error" in message]
    logged = [params.message for params in shared_editor.client.log_messages]
    assert not [line for line in logged if " crashed at " in line]


@pytest_asyncio.fixture(loop_scope="session")
async def open_folder(editor, write_project):
    """Writes a project and adds it to the workspace."""
    roots = []

    def add(files):
        roots.append(write_project(files))
        editor.change_folders(added=roots[-1:])
        return roots[-1]

    yield add
    editor.change_folders(removed=roots)
