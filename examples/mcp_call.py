"""Call a tool on an MCP server once, and get its result even if the connection drops.

python examples/mcp_call.py http://127.0.0.1:8000/mcp TOOL '{"name": "value"}'
"""

import itertools
import json
import sys
from contextlib import suppress

import requests
from requests.exceptions import ChunkedEncodingError

from syncstream import IncompleteStream, open_stream, sse_stream, sse_stream_reconnecting

url, tool, arguments = sys.argv[1:]
session = requests.Session()
session.headers["Accept"] = "application/json, text/event-stream"
ids = itertools.count(1)


def post(**message):
    response = open_stream("POST", url, session=session, json={"jsonrpc": "2.0", **message})
    if session_id := response.headers.get("Mcp-Session-Id"):
        session.headers["Mcp-Session-Id"] = session_id
    return response


def events_of(response):
    """Yield the events that answer a POST. The POST itself is never sent again."""
    last_id = None
    with suppress(IncompleteStream), sse_stream(response, flush_last=False) as events:
        for event in events:
            last_id = event.last_event_id
            yield event
    if last_id:
        yield from sse_stream_reconnecting(
            url, session=session, last_event_id=last_id, max_retries=5, idle_timeout=600
        )


def messages_of(response):
    if response.ok and "json" in response.headers.get("Content-Type", ""):
        return [response.json()]
    return (event.json() for event in events_of(response) if event.data)


def call(method, **params):
    id = next(ids)
    cause = None
    try:
        for message in messages_of(post(id=id, method=method, params=params)):
            # The server's own requests have ids too, but they also have a method.
            if message.get("id") == id and "method" not in message:
                if "error" in message:
                    raise RuntimeError(f"{method} failed: {message['error']}")
                return message["result"]
    except (requests.ConnectionError, requests.Timeout, ChunkedEncodingError) as error:
        cause = error
    raise RuntimeError(f"{method} got no answer and cannot be resumed; it may have run") from cause


client = {"name": "mcp_call", "version": "1"}
hello = call("initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=client)
session.headers["MCP-Protocol-Version"] = hello["protocolVersion"]
post(method="notifications/initialized").close()
print(json.dumps(call("tools/call", name=tool, arguments=json.loads(arguments))))
