"""Starting programs on loopback, and ending them."""

import os
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import requests
from werkzeug.serving import make_server

from ..support import eventually

NCHAN = Path("/usr/lib/nginx/modules/ngx_nchan_module.so")


def free_port():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    return path or pytest.skip(f"{name} is not installed")


def log_of(binary, folder):
    """Return the file to which `running` sends a program's output."""
    return folder / f"{Path(binary).name}.log"


@contextmanager
def running(command, ready_url, folder, **env):
    """Run a program in a process group of its own, from when `ready_url` answers."""

    def is_ready():
        with suppress(requests.ConnectionError):
            return process.poll() is not None or requests.get(ready_url, timeout=60).ok

    log = log_of(command[0], folder)
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=folder,
            env={**os.environ, **{name: str(value) for name, value in env.items()}},
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        assert eventually(is_ready, 90), log.read_text()
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def nginx(folder, locations, module=None):
    binary, port = program("nginx"), free_port()
    if module and not module.exists():
        pytest.skip(f"{module.name} is not installed")
    temporary = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        {f"load_module {module};" if module else ""}
        daemon off; pid nginx.pid; error_log stderr; events {{}}
        http {{
            access_log off;
            {"".join(f"{name}_temp_path {name};" for name in temporary)}
            server {{ listen 127.0.0.1:{port}; location /ready {{ return 200; }} {locations} }}
        }}
    """)
    url = f"http://127.0.0.1:{port}"
    with running(
        [binary, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], f"{url}/ready", folder
    ):
        yield url


@contextmanager
def redis_server(folder):
    """Yield the URL of a Redis that keeps nothing on disk, and its process."""
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]

    def is_ready():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            assert eventually(is_ready)
            yield f"redis://127.0.0.1:{port}", process
        finally:
            process.kill()


@contextmanager
def wsgi_server(app):
    """Yield the URL at which threads of this process serve a WSGI app."""
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
