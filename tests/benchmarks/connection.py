"""A bare LSP client for timing a real server process."""

import json
import subprocess
import sys
import time
from contextlib import suppress

import psutil

SERVER = [sys.executable, "-m", "torchsleuth", "serve"]


def total_over_tree(pid, measure):
    root, total = psutil.Process(pid), 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += measure(process)
    return total


def megabytes_of_tree(pid):
    return total_over_tree(pid, lambda process: process.memory_info().rss) / 2**20


class Connection:
    """A client that does as little as it can, so that it adds nothing to the times."""

    def __init__(self, command, root):
        self.started = time.perf_counter()
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._version, self._status = 0, None
        self._send(id=0, method="initialize", params={"capabilities": {}, "rootUri": root.as_uri()})
        self.wait(lambda message: message.get("id") == 0)
        self.notify("initialized")

    def notify(self, method, **params):
        self._send(method=method, params=params)

    def wait(self, is_wanted):
        while True:
            length = 0
            while header := self._process.stdout.readline().strip():
                length = int(header.split()[1]) if header.startswith(b"Content-Length") else length
            message = json.loads(self._process.stdout.read(length))
            if message.get("method") == "torchsleuth/status":
                self._status = message["params"]["state"]
            if is_wanted(message):
                return message.get("params")

    def open(self, file):
        item = {"uri": file.as_uri(), "languageId": "python", "version": self._version}
        self.notify("textDocument/didOpen", textDocument={**item, "text": file.read_text("utf-8")})
        return self._diagnostics(file)

    def shut(self, file):
        self.notify("textDocument/didClose", textDocument={"uri": file.as_uri()})

    def edit(self, file, text, *, hurry=False):
        """With `hurry`, a request for fixes on save skips the debounce."""
        self._version += 1
        name = {"uri": file.as_uri(), "version": self._version}
        self.notify("textDocument/didChange", textDocument=name, contentChanges=[{"text": text}])
        if hurry:
            start = {"line": 0, "character": 0}
            params = {"textDocument": name, "range": {"start": start, "end": start}}
            params["context"] = {"diagnostics": [], "only": ["source.fixAll"]}
            self._send(id=self._version, method="textDocument/codeAction", params=params)
        return self._diagnostics(file)

    def crash(self, file, number):
        run = f"run {number}"
        frame = f'  File "{file}", line 1, in <module>\n'
        text = "step 1 loss 0.5\n" * 1000 + f"Traceback (most recent call last):\n{frame}"
        self.notify("torchsleuth/runStarted", runId=run, commandLine=f"python a.py {number}")
        self.notify("torchsleuth/runOutput", runId=run, text=f"{text}KeyError: {number}\n")
        self.notify("torchsleuth/runEnded", runId=run, exitCode=1)
        self.wait(lambda message: f"KeyError: {number}" in str(message.get("params")))

    def until_indexed(self):
        if self._status != "ready":
            self.wait(lambda message: self._status == "ready")

    def cpu_seconds(self):
        return total_over_tree(self._process.pid, lambda process: sum(process.cpu_times()[:4]))

    def megabytes(self):
        return megabytes_of_tree(self._process.pid)

    def close(self):
        self._process.stdin.close()
        self._process.stdout.read()
        self._process.wait()

    def _diagnostics(self, file):
        def is_current(message):
            params = message.get("params") or {}
            return (params.get("uri"), params.get("version")) == (file.as_uri(), self._version)

        return self.wait(is_current)["diagnostics"]

    def _send(self, **message):
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self._process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self._process.stdin.flush()
