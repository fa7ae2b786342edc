"""A Redis of the benchmark's own, on loopback."""

import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager

import redis


@contextmanager
def redis_client():
    """Yield a client of a server that keeps nothing on disk, or `None` if none is installed."""
    if (program := shutil.which("redis-server")) is None:
        yield None
        return
    with socket.create_server(("127.0.0.1", 0)) as spare:
        host, port = spare.getsockname()
    command = [program, "--bind", host, "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as server,
    ):
        try:
            if not any(b"ready to accept" in line.lower() for line in server.stdout):
                raise SystemExit("redis-server did not start")
            with redis.Redis(host, port, socket_timeout=5) as client:
                yield client
        finally:
            server.kill()
