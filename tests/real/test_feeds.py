"""nginx with nchan, and etcd."""

import base64
import itertools
import time

import pytest
import requests

from syncstream import (
    HTTPStatusError,
    IdleTimeout,
    ndjson_stream,
    open_stream,
    sse_stream,
    sse_stream_reconnecting,
)

from ..support import PATIENCE, data, drain, in_thread
from .programs import NCHAN, free_port, nginx, program, running

pytestmark = pytest.mark.real


@pytest.fixture
def nchan(tmp_path):
    locations = """
        location /pub { nchan_publisher; nchan_channel_id c; nchan_message_buffer_length 1000; }
        location /sub {
            nchan_subscriber eventsource; nchan_channel_id c;
            nchan_subscriber_first_message oldest; nchan_subscriber_timeout 1;
        }
    """
    with nginx(tmp_path, locations, NCHAN) as url:
        yield url


def test_nchan_events_arrive_one_at_a_time(nchan):
    with pytest.raises(HTTPStatusError, match="403"):
        sse_stream(open_stream("GET", f"{nchan}/sub"))
    response = open_stream("GET", f"{nchan}/sub", headers={"Accept": "text/event-stream"})
    with sse_stream(response) as stream:
        for text in ("one", "två\n🌍"):
            requests.post(f"{nchan}/pub", text.encode()).raise_for_status()
            event = next(stream)
            assert (event.data, event.id) == (text, event.last_event_id)


def test_nchan_subscriber_that_is_dropped_loses_and_repeats_nothing(nchan, session):
    def publish():
        for number in range(300):
            session.post(f"{nchan}/pub", str(number)).raise_for_status()
            time.sleep(1.3 if number % 75 == 70 else 0.005)  # nchan drops a subscriber that idles

    drops = []
    publishing = in_thread(publish)
    with sse_stream_reconnecting(
        f"{nchan}/sub",
        reconnect_delay=0.5,
        total_timeout=6 * PATIENCE,
        on_reconnect=lambda *why: drops.append(why),
    ) as stream:
        messages = (event for event in stream if event.event == "message")
        assert data(itertools.islice(messages, 300)) == list(map(str, range(300)))
    publishing.result(PATIENCE)
    assert len(drops) >= 2


def test_etcd_heartbeats_are_no_progress(tmp_path):
    client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    command = [
        *(program("etcd"), "--data-dir", "state", "--initial-cluster", f"default={peer}"),
        *("--listen-client-urls", client, "--advertise-client-urls", client),
        *("--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer),
    ]
    # Releases differ in which of these they know, and pass over the other.
    interval = {f"ETCD_{x}WATCH_PROGRESS_NOTIFY_INTERVAL": "300ms" for x in ("", "EXPERIMENTAL_")}
    key, value = (base64.b64encode(text).decode() for text in (b"foo", b"bar"))
    with running(command, f"{client}/health", tmp_path, **interval):
        watch = {"create_request": {"key": key, "progress_notify": True}}
        stream = ndjson_stream(
            open_stream("POST", f"{client}/v3/watch", json=watch),
            is_progress=lambda record: "events" in record["result"],
            first_event_timeout=PATIENCE,
            idle_timeout=2,
        )
        assert next(stream)["result"]["created"]
        requests.post(f"{client}/v3/kv/put", json={"key": key, "value": value}).raise_for_status()
        records, error = drain(stream, IdleTimeout)
    changes = [e["kv"]["value"] for record in records for e in record["result"].get("events", [])]
    assert changes == [value]
    assert len(records) > 2
    assert "pings" in str(error)
