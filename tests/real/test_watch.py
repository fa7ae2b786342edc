"""examples/watch_to_sqlite.py against a real etcd, while either of them is killed."""

import itertools
import random
import sqlite3
import subprocess
import sys
import threading
from base64 import b64decode, b64encode
from contextlib import ExitStack, closing, contextmanager, suppress

import pytest
import requests

from ..support import PATIENCE, ROOT, TICK, eventually, in_thread
from .programs import free_port, program, running

pytestmark = pytest.mark.real


def encoded(text):
    return b64encode(text.encode()).decode()


class Etcd:
    """It keeps its ports and its data each time that it is started."""

    def __init__(self, folder):
        self.url, self._peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._folder = folder

    def running(self):
        url, peer = self.url, self._peer
        command = [
            *(program("etcd"), "--data-dir", "state", "--initial-cluster", f"default={peer}"),
            *("--listen-client-urls", url, "--advertise-client-urls", url),
            *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
            *("--heartbeat-interval", 20, "--election-timeout", 200),
        ]
        return running(command, f"{url}/health", self._folder)

    def ask(self, what, **request):
        response = requests.post(f"{self.url}/v3/kv/{what}", json=request, timeout=PATIENCE)
        response.raise_for_status()
        return response.json()

    def put(self, *keys):
        """The keys go in one transaction, so they share a revision."""
        puts = [{"request_put": {"key": encoded(k), "value": encoded(k.upper())}} for k in keys]
        return int(self.ask("txn", success=puts)["header"]["revision"])

    def rows(self):
        found = self.ask("range", key=encoded("job/"), range_end=encoded("job0"))["kvs"]
        return sorted(
            (int(kv["mod_revision"]), b64decode(kv["key"]), b64decode(kv["value"])) for kv in found
        )


class Copy:
    """The example, and the database that it fills."""

    def __init__(self, etcd, folder):
        self._path = folder / "copy.db"
        self._command = [sys.executable, ROOT / "examples/watch_to_sqlite.py", etcd.url, "job/"]

    @contextmanager
    def running(self):
        command = [*self._command, self._path]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    def select(self, query):
        # The example may not have made its tables yet.
        with closing(sqlite3.connect(self._path)) as database, suppress(sqlite3.OperationalError):
            return database.execute(query).fetchall()
        return []

    def rows(self):
        return sorted(self.select("SELECT * FROM changes"))

    def grows(self):
        before = len(self.rows())
        return eventually(lambda: len(self.rows()) > before, 3 * PATIENCE)


@pytest.fixture
def etcd(tmp_path):
    return Etcd(tmp_path)


@pytest.fixture
def copy(etcd, tmp_path):
    return Copy(etcd, tmp_path)


@contextmanager
def writing_to(etcd):
    """No key is written twice, so etcd's keys are its whole history, whichever writes failed."""

    def write():
        for number in itertools.count():
            with suppress(requests.RequestException):
                etcd.put(f"other/{number}", *(f"job/{number}/{n}" for n in range(number % 3)))
            if done.wait(TICK / 10):
                return

    done = threading.Event()
    writer = in_thread(write)
    try:
        yield
    finally:
        done.set()
        writer.result(2 * PATIENCE)


def test_every_record_is_stored_once_though_both_sides_are_killed(etcd, copy):
    victims = ["etcd", "example", "both"] * 3
    random.Random(1).shuffle(victims)
    with ExitStack() as server, ExitStack() as client:
        server.enter_context(etcd.running())
        client.enter_context(copy.running())
        with writing_to(etcd):
            for victim in victims:
                assert copy.grows()
                if victim != "example":
                    server.close()
                if victim != "etcd":
                    client.close()
                    client.enter_context(copy.running())
                if victim != "example":
                    server.enter_context(etcd.running())
            assert copy.grows()
        last = etcd.put("job/last")
        assert eventually(lambda: copy.select("SELECT * FROM position") == [(last,)])
        assert copy.rows() == etcd.rows()
        print(f"{len(copy.rows())} records")


def test_sigterm_stops_it_cleanly_at_a_place_that_it_can_resume_from(etcd, copy):
    with etcd.running():
        with writing_to(etcd):
            for _ in range(3):
                with copy.running() as process:
                    assert copy.grows()
                    process.terminate()
                    assert (process.wait(PATIENCE), process.stderr.read()) == (0, "")
                assert copy.select("SELECT * FROM position") == [copy.rows()[-1][:1]]
        with copy.running():
            assert eventually(lambda: copy.rows() == etcd.rows())


def test_sigterm_stops_it_while_etcd_is_down(copy):
    with copy.running() as process:
        assert "reconnecting" in process.stderr.readline()
        process.terminate()
        assert process.wait(PATIENCE) == 0


def test_history_that_has_been_compacted_is_an_error_and_no_silent_gap(etcd, copy):
    with etcd.running():
        etcd.put("job/a")
        etcd.ask("compaction", revision=etcd.put("job/b"))
        with copy.running() as process:
            assert process.wait(PATIENCE) == 1
            assert "compact_revision" in process.stderr.read()
    assert copy.rows() == []
