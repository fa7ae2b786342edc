"""What each SSE client does when its server stops sending events."""

import threading
import time
from contextlib import suppress

import httpx2
import httpx_sse
import ld_eventsource
import sseclient

import syncstream
from syncstream.testing import Script, ScriptedServer, repeat, stall

from .contestants import OURS
from .measure import table

PATIENCE = 2


def _openers(clients):
    """Each takes a URL and the client's own timeout, and returns its events and its close()."""

    def ours(url, timeout):
        stream = syncstream.sse_stream(clients.get(url), idle_timeout=timeout)
        return stream, stream.close

    def launchdarkly(url, timeout):
        options = {"timeout": timeout}
        connect = ld_eventsource.config.ConnectStrategy.http(url, urllib3_request_options=options)
        client = ld_eventsource.SSEClient(connect)
        return client.events, client.close

    def with_sseclient(url, timeout):
        client = sseclient.SSEClient(clients.session.get(url, stream=True, timeout=timeout))
        return client.events(), client.close

    def over(client, events_of):
        def open_(url, timeout):
            response = client.send(client.build_request("GET", url, timeout=timeout), stream=True)
            return events_of(response), response.close

        return open_

    return {
        OURS: ours,
        "launchdarkly-eventsource": launchdarkly,
        "sseclient-py": with_sseclient,
        "httpx-sse": over(clients.httpx, lambda r: httpx_sse.EventSource(r).iter_sse()),
        "httpx2": over(clients.httpx2, httpx2.EventSource),
    }


def _in_thread(function):
    def run():
        with suppress(Exception):  # any way out will do
            function()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread


def _is_freed(open_, then, timeout, closes):
    with ScriptedServer(Script("data: a\n\n", then)) as server:
        events, close = open_(server.url, timeout)
        reader = _in_thread(lambda: list(events))
        if closes:
            time.sleep(0.5)  # until the reader waits
            _in_thread(close)
        reader.join(PATIENCE)
        return "no" if reader.is_alive() else "yes"


def stalls(clients, url, rounds):
    rows = [
        [
            name,
            _is_freed(open_, repeat(": ping\n\n", 0.1), timeout=0.5, closes=False),
            _is_freed(open_, stall(), timeout=30, closes=True),
        ]
        for name, open_ in _openers(clients).items()
    ]
    header = ["Client", "By a 0.5 s timeout, behind pings", "By `close()` from another thread"]
    table(f"A stalled stream: is the reader freed within {PATIENCE} s?", header, rows)
