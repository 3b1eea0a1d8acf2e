"""Downloads pass, and nothing else reaches a server."""

import os
import shutil
import socket
import sys

import pytest
from tests.replay.processes import replayed

from torchsleuth.replay.network.requests import Request

needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")


def test_python_clients_download_and_send_nothing(any_sandbox, outside):
    url = outside.web("https")
    program = f"""
        import aiohttp, asyncio, requests, ssl, urllib.request
        url, authority = {url!r}, {str(outside.authority)!r}
        context = ssl.create_default_context(cadata=open(authority).read())
        with requests.Session() as session:
            result = [session.get(url + "/a.pt", verify=authority).text]
            session.put(url + "/model", data=bytes(5_000_000), verify=authority).raise_for_status()
            job = session.post(url + "/jobs/T0123/s3cr3t", json={{}}, verify=authority).json()
        urllib.request.urlopen(f"{{url}}/jobs/{{job['run']['id']}}", b"", context=context)
        urllib.request.urlopen(url + "/bot/sendMessage?text=crashed", context=context)

        async def main():
            async with aiohttp.ClientSession() as session:
                await session.delete(url + "/model", ssl=context)
                result.append(await (await session.get(url + "/b.pt", ssl=context)).text())

        asyncio.run(main())
    """
    result, held = any_sandbox.value(program)
    assert (result, outside.requests) == (["weights"] * 2, ["GET /a.pt", "GET /b.pt"])
    assert [what.replace(url.partition("//")[2], "") for what in held] == [
        *("PUT /model", "POST /jobs/…/…", "POST /jobs/…", "GET /bot/sendMessage", "DELETE /model")
    ]


def test_a_bad_certificate_is_still_the_programs_to_judge(any_sandbox, outside, monkeypatch):
    monkeypatch.setattr("torchsleuth.replay.network.tls._LATE_TRUST_SECONDS", 0)
    program = f"""
        import ssl, urllib.request
        url = {outside.web("https")!r}
        result = [urllib.request.urlopen(url, context=ssl._create_unverified_context()).status]
        try:
            urllib.request.urlopen(url)
        except OSError as error:
            result.append(type(error.reason).__name__)
    """
    assert any_sandbox.value(program)[0] == [200, "SSLCertVerificationError"]


@needs_curl
@pytest.mark.parametrize(("scheme", "proxied"), [("http", 0), ("https", 0), ("https", 1)])
def test_other_programs_download_and_send_nothing(sandbox, outside, scheme, proxied):
    url, proxy = outside.web(scheme), f"-x {outside.web()}" * proxied
    curl = f"curl -fsS --cacert {outside.authority} {proxy}"
    script = f"{curl} -O {url}/a.pt; {curl} -T a.pt {url}; {curl} -d done {url}/hook; cat a.pt"
    printed, held = sandbox.shell(script)
    assert printed.endswith("weights")
    assert (outside.requests, len(held)) == (["GET /a.pt"], 2)


def test_no_other_protocol_gets_through(any_sandbox, outside):
    targets = [
        (int(family), int(kind), outside.silent(family, kind, address))
        for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)
        for family, address in [
            (socket.AF_INET, ("127.0.0.1", 0)),
            (socket.AF_UNIX, None),
            (socket.AF_UNIX, f"\0sleuth-test-{os.getpid()}-{kind}"),
        ]
    ]
    program = f"""
        import socket, time
        for family, kind, address in {targets!r}:
            with socket.socket(family, kind) as client:
                if kind == socket.SOCK_DGRAM:
                    client.sendto(b"loss:1", address), client.sendmsg([b"loss:2"], [], 0, address)
                client.connect(address)
                os.write(client.fileno(), b"SET best 1\\r\\n")
                assert kind == socket.SOCK_DGRAM or client.recv(1) == b""
        result = None
    """
    _, held = any_sandbox.value(program)
    assert (outside.received(), len(held)) == (b"", len(targets))


@pytest.mark.parametrize("start", ["SMTP_SSL(host, port)", "SMTP(host, port); mail.starttls()"])
def test_an_email_is_accepted_and_not_sent(sandbox, outside, start, monkeypatch):
    port = int(outside.web("https").rpartition(":")[2])
    monkeypatch.setattr("torchsleuth.replay.network.mail.PORTS", [port])
    program = f"""
        import smtplib, ssl
        ssl.create_default_context(cafile={str(outside.authority)!r})
        host, port = "localhost", {port}
        mail = smtplib.{start}
        mail.login("me", "secret")
        result = mail.sendmail("me@example.org", "me@example.org", "Subject: crashed\\n\\nQUIT")
        mail.quit()
    """
    refused, held = sandbox.value(program)
    assert (refused, len(held)) == ({}, 1)


def test_the_replays_own_processes_reach_each_other(any_sandbox):
    program = """
        import multiprocessing, socket
        with multiprocessing.Manager() as manager:
            result = [manager.list([7])[0]]
        with socket.socket() as server:
            server.bind(("", 0))
            address = ("localhost", server.getsockname()[1])
            result.append(socket.socket().connect_ex(address) != 0)
            server.listen()
            child = f"import socket; socket.create_connection({address}).send(b'SET')"
            subprocess.run([sys.executable, "-c", child])
            result.append(server.accept()[0].recv(3).decode())
    """
    assert any_sandbox.value(program) == ([7, True, "SET"], {})


def test_a_socket_in_a_deep_folder_works(sandbox):
    program = """
        import socket
        os.mkdir("d" * 90)
        server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
        server.bind("d" * 90 + "/socket"), server.listen(), client.connect("d" * 90 + "/socket")
        result = os.listdir("d" * 90)
    """
    assert sandbox.value(program) == (["socket"], {})


def test_mlflow_carries_on_however_its_client_was_built(sandbox, outside):
    program = f"""
        import mlflow
        client = mlflow.MlflowClient({outside.web()!r})
        run = client.create_run(client.create_experiment("name"))
        client.log_metric(run.info.run_id, "loss", 1)
        mlflow.set_tracking_uri(client.tracking_uri)
        mlflow.set_experiment("name")
        with mlflow.start_run():
            mlflow.log_params({{"rate": 1}}), mlflow.log_metric("loss", 1)
            mlflow.log_artifact("config.json")
        result = None
    """
    sandbox.value(program)
    assert all(request.startswith("GET") for request in outside.requests)


def test_a_tracker_is_off_whatever_the_script_asks(sandbox):
    sandbox.write("wandb.py", "def init(mode): return mode")
    program = "import wandb\nresult = wandb.init(mode='online')"
    assert sandbox.value(program)[0] == "disabled"
    assert sandbox.value(program, allow_network=True)[0] == "online"


def test_a_push_to_the_hub_carries_on(sandbox, outside):
    program = f"""
        from huggingface_hub import HfApi
        hub = HfApi({outside.web()!r}, token="made-up")
        repository = hub.create_repo("model").repo_id
        hub.upload_folder(repo_id=repository, folder_path="out")
        hub.upload_file(repo_id="me/model", path_or_fileobj="config.json", path_in_repo="a.json")
        result = None
    """
    sandbox.value(program)
    assert all(request.startswith("GET") for request in outside.requests)


def test_the_report_lists_what_was_held_back_unless_the_network_is_allowed(write_project, outside):
    url = outside.web()
    root = write_project({"train.py": f"import urllib.request as r\nr.urlopen('{url}/hook', b'')"})
    held = replayed(root, "--", sys.executable, "train.py", no_proxy="*")
    what = f"POST {url.partition('//')[2]}/hook"
    assert held["held_back"] == [{"what": what, "count": 1}]
    assert (held["notes"], outside.requests) == ([f"Held back: {what}."], [])
    sent = replayed(root, "--allow-network", "--", sys.executable, "train.py", no_proxy="*")
    assert (sent["held_back"], outside.requests) == ([], ["POST /hook"])


def test_one_address_can_be_allowed(any_sandbox, outside):
    allowed, other = (outside.silent(socket.AF_INET, socket.SOCK_STREAM) for _ in range(2))
    program = f"""
        import socket
        socket.create_connection({allowed}).send(b"select")
        result = socket.create_connection({other}).send(b"drop")
    """
    any_sandbox.value(program, environment={"TORCHSLEUTH_ALLOW": f"localhost:{allowed[1]}"})
    assert outside.received() == b"select"


@pytest.mark.parametrize(
    ("line", "passes"),
    [
        ("GET /org/model/resolve/main/ping/model.safetensors?download=true", True),
        ("HEAD /data", True),
        ("POST /org/code.git/git-upload-pack", True),
        ("POST /org/code.git/git-receive-pack", False),
        ("GET /trigger/crashed/with/key/1", False),
        ("GET /SCT1.send?title=done", False),
        ("PATCH /runs/1", False),
    ],
)
def test_what_counts_as_a_download(line, passes):
    assert Request(*line.split(), b"Host: example.org\r\n").only_fetches == passes
