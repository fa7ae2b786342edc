"""The official MCP server, with a tool that must not run twice. It takes a port and a mode."""

import sys
from pathlib import Path

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore
from starlette.responses import Response


class ListStore(EventStore):
    """An event's id is its place in a list."""

    def __init__(self):
        self._events = []

    async def store_event(self, stream_id, message):
        self._events.append((stream_id, message))
        return str(len(self._events) - 1)

    async def replay_events_after(self, last_event_id, send_callback):
        last = int(last_event_id)
        wanted = self._events[last][0]
        for place, (stream_id, message) in enumerate(self._events):
            if place > last and stream_id == wanted and message is not None:
                await send_callback(EventMessage(message, str(place)))
        return wanted


MODES = {
    "default": {},
    "stateless": {"stateless_http": True},
    "json": {"json_response": True},
    "event-store": {"event_store": ListStore(), "retry_interval": 10},
}
server = MCPServer("shop")


@server.custom_route("/ready", ["GET"])
async def ready(request):
    return Response()


@server.tool()
async def charge_card(folder: str, context: Context, hang_up: bool = False) -> str:
    """Add a line to the file `charges`, and answer once the file `finish` exists."""
    with Path(folder, "charges").open("a") as charges:
        charges.write("charged\n")
    while not Path(folder, "finish").exists():
        await anyio.sleep(0.05)
        if hang_up:
            await context.close_sse_stream()
    return "paid 5 €"


if __name__ == "__main__":
    port, mode = sys.argv[1:]
    uvicorn.run(server.streamable_http_app(**MODES[mode]), host="127.0.0.1", port=int(port))
