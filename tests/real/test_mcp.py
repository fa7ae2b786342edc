"""examples/mcp_call.py against the official MCP server."""

import json
import select
import socket
import socketserver
import subprocess
import sys
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

from ..support import PATIENCE, ROOT, eventually, in_thread
from .programs import free_port, running

pytestmark = [
    pytest.mark.real,
    pytest.mark.skipif(not find_spec("mcp"), reason="mcp is not installed"),
]


class Wire(socketserver.ThreadingTCPServer):
    """Stands between the example and the server, so that a test can see and cut the connection."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/mcp"
        self.sent = b""
        self.answer = b""  # what the example has been given since it last sent anything
        self._port = port
        self._latest = None

    def finish_request(self, client, address):
        with socket.create_connection(("127.0.0.1", self._port)) as server, suppress(OSError):
            while data := (side := select.select([client, server], [], [])[0][0]).recv(65536):
                if side is client:
                    self._latest, self.answer = client, b""
                    self.sent += data
                    server.sendall(data)
                else:
                    client.sendall(data)
                    self.answer += data

    def cut(self):
        self._latest.shutdown(socket.SHUT_RDWR)


@pytest.fixture(scope="module", params=["default", "stateless", "json", "event-store"])
def mode(request):
    return request.param


@pytest.fixture(scope="module")
def port(mode, tmp_path_factory):
    port = free_port()
    command = [sys.executable, Path(__file__).with_name("mcp_server.py"), port, mode]
    with running(command, f"http://127.0.0.1:{port}/ready", tmp_path_factory.mktemp("mcp")):
        yield port


@pytest.fixture
def wire(port):
    with Wire(port) as wire:
        in_thread(wire.serve_forever, 0.01)
        yield wire
        wire.shutdown()


@contextmanager
def charging(wire, folder, **arguments):
    """Run the example. The body starts once the tool has, and the tool must run only once."""
    arguments = json.dumps({"folder": str(folder), **arguments})
    command = [sys.executable, ROOT / "examples/mcp_call.py", wire.url, "charge_card", arguments]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert eventually((folder / "charges").exists)
            yield process
        finally:
            process.kill()
    assert (folder / "charges").read_text() == "charged\n"
    assert wire.sent.count(b"tools/call") == 1


def result_of(process, folder):
    (folder / "finish").touch()
    out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, err
    return json.loads(out)["content"][0]["text"]


def test_tool_runs_once_and_its_result_arrives(wire, tmp_path):
    with charging(wire, tmp_path) as process:
        assert result_of(process, tmp_path) == "paid 5 €"
    assert b"GET /mcp" not in wire.sent


def test_call_that_is_cut_is_resumed_or_says_that_it_cannot_be(mode, wire, tmp_path):
    with charging(wire, tmp_path) as process:
        so_far = {"json": b"", "event-store": b"data:"}.get(mode, b"\r\n\r\n")
        assert eventually(lambda: so_far in wire.answer)
        wire.cut()
        if mode == "event-store":
            assert result_of(process, tmp_path) == "paid 5 €"
        else:
            out, err = process.communicate(timeout=PATIENCE)
            assert (process.returncode, out) == (1, "")
            assert "may have run" in err.splitlines()[-1]


@pytest.mark.parametrize("mode", ["event-store"], indirect=True)
def test_server_may_hang_up_again_and_again_during_a_long_call(wire, tmp_path):
    with charging(wire, tmp_path, hang_up=True) as process:
        assert eventually(lambda: wire.sent.count(b"GET /mcp") > 8)
        assert result_of(process, tmp_path) == "paid 5 €"
