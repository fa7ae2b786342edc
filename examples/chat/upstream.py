"""The model that both apps talk to.

Set CHAT_URL to any OpenAI-compatible /v1/chat/completions, with CHAT_MODEL and API_KEY as needed.
Without it, a scripted server in this process plays the model.
"""

import functools
import logging
import os

from syncstream import HTTPStatusError, StreamCancelled, open_stream, openai_chat_stream
from syncstream.testing import Script, ScriptedServer, chat_script, cut

ANSWER = (
    "This answer comes from a scripted server, a word at a time, through the same code that would "
    "relay a real model. Press Stop, and the connection upstream closes, so that nobody pays for "
    "words that nobody reads.\n\nSend “busy” to see an HTTP 429, or “cut” to see an answer that "
    "breaks off. Either way, what had arrived is saved."
)


def _play(request):
    prompt = request.json()["messages"][-1]["content"].strip().lower()
    if prompt == "busy":
        return Script('{"error": "rate limited"}', status=429)
    if prompt == "cut":
        return chat_script("This answer will break off in the", every=0.06, then=cut())
    return chat_script(ANSWER, every=0.06)


@functools.cache
def _url():
    # On first use, so that under gunicorn --preload each worker starts its own.
    return os.environ.get("CHAT_URL") or ScriptedServer(_play).url


def ask(prompt):
    """Return the reply. A refusal raises here, while the view can still choose its status."""
    messages = [{"role": "user", "content": prompt}]
    body = {"model": os.environ.get("CHAT_MODEL", "default"), "messages": messages, "stream": True}
    headers = {"Authorization": f"Bearer {os.environ.get('API_KEY', 'none')}"}
    response = open_stream("POST", _url(), json=body, headers=headers, response_timeout=120)
    return openai_chat_stream(response)


def refusal(error):
    """Return a body and a status for the browser. The details may be private: log them."""
    logging.getLogger(__name__).warning("upstream refused: %s", error)
    if isinstance(error, HTTPStatusError) and error.status_code == 429:
        return {"error": "The model is busy. Try again in a moment."}, 429
    return {"error": "The model could not be reached."}, 502


def record(prompt, reply, error):
    """Return what to save of an answer, whole or not."""
    choices = reply.snapshot()["choices"]
    status = (
        "done" if error is None else "stopped" if isinstance(error, StreamCancelled) else "failed"
    )
    text = choices[0]["message"]["content"] if choices else None
    return {"prompt": prompt, "text": text if isinstance(text, str) else "", "status": status}
