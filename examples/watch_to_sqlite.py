"""Copy every change under an etcd prefix into SQLite, exactly once, across crashes of either side.

python examples/watch_to_sqlite.py http://127.0.0.1:2379 PREFIX DATABASE
"""

import logging
import signal
import sqlite3
import sys
from base64 import b64decode, b64encode

from syncstream import CancelToken, ndjson_stream_reconnecting, open_stream

url, prefix, path = sys.argv[1:]
logging.basicConfig(level=logging.INFO)  # This says when it reconnects, and why.

database = sqlite3.connect(path)
database.executescript("""
    CREATE TABLE IF NOT EXISTS changes (revision INTEGER, key BLOB, value BLOB);
    CREATE TABLE IF NOT EXISTS position (revision INTEGER);
    INSERT INTO position SELECT 0 WHERE NOT EXISTS (SELECT * FROM position);
""")


def watch(revision):
    start = prefix.encode()
    end = start[:-1] + bytes([start[-1] + 1])
    keys = {"key": b64encode(start).decode(), "range_end": b64encode(end).decode()}
    request = {"create_request": {**keys, "start_revision": revision + 1}}
    return open_stream("POST", f"{url}/v3/watch", json=request)


def changes_in(record):
    # A record that has no result says that etcd is going away, and then the feed reconnects.
    return [event["kv"] for event in record.get("result", {}).get("events", [])]


def revision_of(record):
    if record.get("result", {}).get("canceled"):  # The history that we need has been compacted.
        raise RuntimeError(f"etcd ended the watch: {record}")
    changes = changes_in(record)
    return int(changes[-1]["mod_revision"]) if changes else None


stop = CancelToken()
signal.signal(signal.SIGTERM, lambda *_: stop.cancel())  # The batch in hand is still saved.

(saved,) = database.execute("SELECT revision FROM position").fetchone()
feed = ndjson_stream_reconnecting(
    watch, cursor=saved, cursor_of=revision_of, cancel=stop, reconnect_delay=0.5, max_delay=5
)
for batch in feed.batches(max_wait=0.2):
    rows = [
        (int(change["mod_revision"]), b64decode(change["key"]), b64decode(change.get("value", "")))
        for record in batch
        for change in changes_in(record)
    ]
    with database:  # One transaction, so a crash can neither lose a change nor repeat one.
        database.executemany("INSERT INTO changes VALUES (?, ?, ?)", rows)
        database.execute("UPDATE position SET revision = ?", [feed.cursor])
