"""A real debugpy session stops on the failing line, with its operands intact."""

import json
import os
import subprocess
import sys
from itertools import count

from tests.support.probing import SERVER

PROGRAM = """
import torch
from torchsleuth.probe.inspector import install

inspector = install(".")
inspector.stop_before(__file__, 8)
inspector.start()
for label in (0, 1, 7):
    torch.nn.functional.cross_entropy(torch.ones(1, 3), torch.tensor([label]))
"""


class Client:
    def __init__(self, adapter):
        self._adapter, self._numbers = adapter, count(1)

    def send(self, command, **arguments):
        message = {"seq": next(self._numbers), "type": "request", "command": command}
        body = json.dumps({**message, "arguments": arguments}).encode()
        self._adapter.stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))
        self._adapter.stdin.flush()

    def wait_for(self, name):
        while True:
            length = int(self._adapter.stdout.readline().partition(b":")[2])
            message = json.loads(self._adapter.stdout.read(length + 2))
            assert message.get("event") != "terminated"
            if name in (message.get("event"), message.get("command")):
                return message.get("body")

    def ask(self, command, **arguments):
        self.send(command, **arguments)
        return self.wait_for(command)


def test_it_stops_at_the_failing_operation(write_project):
    root = write_project({"train.py": PROGRAM})
    command = [sys.executable, "-m", "debugpy.adapter"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as adapter:
        client = Client(adapter)
        try:
            client.ask("initialize", adapterID="python")
            environment = {**os.environ, "PYTHONPATH": str(SERVER)}
            launch = {"program": str(root / "train.py"), "cwd": str(root), "env": environment}
            client.send("launch", console="internalConsole", **launch)
            client.wait_for("initialized")
            client.send("configurationDone")
            thread = client.wait_for("stopped")["threadId"]
            frame = client.ask("stackTrace", threadId=thread)["stackFrames"][0]
            label = client.ask("evaluate", expression="label", frameId=frame["id"])["result"]
        finally:
            client.send("disconnect", terminateDebuggee=True)
    assert (frame["source"]["path"], frame["line"], label) == (str(root / "train.py"), 8, "7")
