r"""A scripted HTTP server on loopback, for testing code that reads streams.

with ScriptedServer(Script("data: a\n\n", pause(0.1), "data: b\n\n", cut())) as server:
    response = requests.get(server.url, stream=True)
"""

from ._script import Action, Script, Step, chat_script, cut, drip, pause, repeat, stall, wait_for
from ._server import Request, ScriptedServer

__all__ = [
    "Action",
    "Request",
    "Script",
    "ScriptedServer",
    "Step",
    "chat_script",
    "cut",
    "drip",
    "pause",
    "repeat",
    "stall",
    "wait_for",
]
