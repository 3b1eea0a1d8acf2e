"""Servers on the loopback interface that stand for the world outside a replay."""

import select
import socket
import ssl
import tempfile
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from torchsleuth.replay.network.certificates import Authority


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {self.path}")
        is_new = self.path.startswith("/api/")
        body = b'{"error_code": "RESOURCE_DOES_NOT_EXIST"}' if is_new else b"weights"
        self.send_response(404 if is_new else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def do_CONNECT(self):
        self.close_connection = True
        with socket.create_connection(("127.0.0.1", int(self.path.rpartition(":")[2]))) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            other = {server: self.connection, self.connection: server}
            while data := (ready := select.select(other, [], [])[0][0]).recv(2**16):
                other[ready].sendall(data)

    def log_message(self, *details):
        pass


class Outside(ExitStack):
    """`requests` are what the web servers were asked. `authority` is the file that signs theirs."""

    def __init__(self, folder):
        super().__init__()
        self.requests, self._silent = [], []
        self._authority, self._folder = Authority(), folder
        self.authority = folder / "authority.pem"
        self.authority.write_text(self._authority.certificate)

    def web(self, scheme="http"):
        server = self.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _Handler))
        server.requests, server.handle_error = self.requests, lambda *details: None
        if scheme == "https":
            (self._folder / "server").write_text(self._authority.issue("localhost"))
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._folder / "server")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.callback(server.shutdown)
        return f"{scheme}://localhost:{server.server_port}"

    def silent(self, family, kind, address=("127.0.0.1", 0)):
        """The address of a socket that only keeps what it is sent."""
        listener = self.enter_context(socket.socket(family, kind))
        if address is None:
            address = self.enter_context(tempfile.TemporaryDirectory()) + "/socket"
        listener.bind(address)
        listener.setblocking(False)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        self._silent.append(listener)
        return listener.getsockname()

    def received(self):
        data = b""
        for listener in self._silent:
            with suppress(BlockingIOError):
                while listener.type == socket.SOCK_STREAM:
                    with listener.accept()[0] as connection:
                        data += connection.recv(2**16)
                data += listener.recv(2**16)
        return data
