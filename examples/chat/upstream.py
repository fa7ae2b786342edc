"""The model that both apps talk to.

Set CHAT_URL to any OpenAI-compatible /v1/chat/completions, with CHAT_MODEL and API_KEY as needed.
Without it, a scripted server in this process plays the model.
"""

import functools
import json
import os

from syncstream import open_reply, open_stream, openai_chat_stream
from syncstream.testing import Script, ScriptedServer, chat_script, cut, stall

TIMEOUT = float(os.environ.get("CHAT_TIMEOUT", "30"))  # seconds of silence that count as a stall


def ask(messages):
    """Return the reply once it has begun, after one retry if need be."""
    body = {"model": os.environ.get("CHAT_MODEL", "default"), "messages": messages, "stream": True}
    headers = {"Authorization": f"Bearer {os.environ.get('API_KEY', 'none')}"}
    url = os.environ.get("CHAT_URL") or _scripted_url()
    return open_reply(
        lambda: openai_chat_stream(open_stream("POST", url, json=body, headers=headers)),
        max_retries=1,
        first_event_timeout=TIMEOUT,
        idle_timeout=TIMEOUT,
        total_timeout=600,
    )


# The rest is the stand-in for a model, which your own app does not need.

ANSWER = (
    "This answer comes from a scripted server, a word at a time, through the same code that would "
    "relay a real model. Reload the page, and it carries on. Press Stop, and the connection "
    "upstream closes, so that nobody pays for words that nobody reads.\n\n"
    "Send “busy”, “cut”, “stall”, “limit” or “filter” to see what else can happen to an answer."
)


@functools.cache
def _scripted_url():
    # It starts on first use, so that under gunicorn --preload each worker has its own.
    return ScriptedServer(_play).url


def _play(request):
    def finish(reason):
        event = {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}
        return f"data: {json.dumps(event)}\n\ndata: [DONE]\n\n"

    prompt = request.json()["messages"][-1]["content"].strip().lower()
    endings = {
        "cut": cut(),
        "stall": stall(),
        "limit": finish("length"),
        "filter": finish("content_filter"),
    }
    if prompt == "busy":
        return Script('{"error": "rate limited"}', status=429)
    if prompt in endings:
        return chat_script("This answer gets as far as the", every=0.06, then=endings[prompt])
    return chat_script(ANSWER, every=0.06)
