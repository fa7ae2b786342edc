"""All of the chat that does not depend on the web framework.

A turn is a prompt and its answer. It is saved as "live" when it is asked, which fixes its place in
the conversation, and saved again when it ends. In between, the answer is a resumable stream.
"""

import os
import re
import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import upstream

from syncstream import FirstEventTimeout, HTTPStatusError, IdleTimeout, StreamCancelled
from syncstream.resumable import ResumableStreams, UnknownStream

PAGE = Path(__file__).with_name("page.html").read_text("utf-8")
PRIVATE = {"Cache-Control": "no-store"}
# With "Strict", a visitor who came by a link would be taken for a new one and lose their cookie.
COOKIE = {"httponly": True, "samesite": "Lax", "max_age": 30 * 24 * 3600}
LONGEST_PROMPT = 20_000
TURNS_REMEMBERED = 20

if url := os.environ.get("REDIS_URL"):
    from redis import Redis

    streams = ResumableStreams(Redis.from_url(url, socket_timeout=5))
else:
    streams = ResumableStreams()  # These are in memory, so run only one worker.


class Refused(Exception):
    """A request that the apps answer with this status and message."""

    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def sql(statement, *values):
    with closing(sqlite3.connect(os.environ.get("CHAT_DB", "chat.sqlite3"))) as db, db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(statement, values)]


sql("CREATE TABLE IF NOT EXISTS turn (id UNIQUE, visitor, prompt, text, status, stream)")
sql("CREATE INDEX IF NOT EXISTS by_visitor ON turn (visitor)")


def welcome(cookie):
    """Return the cookie to set with the page. It is the only key to a conversation."""
    return cookie if re.fullmatch("[0-9a-f]{64}", cookie or "") else secrets.token_hex(32)


class Conversation:
    """One visitor's turns. Every read names the visitor, so nobody reaches another's."""

    def __init__(self, cookie):
        if welcome(cookie) != cookie:
            raise Refused(403, "This chat needs its cookie. Allow cookies and reload the page.")
        self.visitor = cookie

    def turns(self):
        query = "SELECT id, prompt, text, status FROM turn WHERE visitor = ? ORDER BY rowid"
        return sql(query, self.visitor)

    def ask(self, body):
        """Start an answer to the prompt in a request's JSON, and return the new turn's id."""
        prompt = body.get("prompt") if isinstance(body, dict) else None
        if not (isinstance(prompt, str) and prompt.strip() and len(prompt) <= LONGEST_PROMPT):
            raise Refused(400, f"Send a prompt of 1 to {LONGEST_PROMPT:,} characters.")
        prompt = prompt.encode(errors="replace").decode()  # SQLite refuses half of an emoji.
        messages = [*self._earlier_messages(), {"role": "user", "content": prompt}]
        id, reply = secrets.token_hex(8), None

        # As a generator, this waits for the model in the background. So Stop and a reload work
        # before the first word too.
        def answer():
            nonlocal reply
            reply = upstream.ask(messages)
            yield reply

        def save(error):
            so_far = reply.answer_so_far() if reply else None
            text = so_far.text + so_far.refusal if so_far else ""
            status = so_far.outcome if error is None else _status_of(error)
            sql("UPDATE turn SET text = ?, status = ? WHERE id = ?", text, status, id)

        sql("INSERT INTO turn VALUES (?, ?, ?, '', 'live', NULL)", id, self.visitor, prompt)
        sql("UPDATE turn SET stream = ? WHERE id = ?", streams.start(answer(), on_end=save), id)
        return id

    def follow(self, id, last_event_id):
        """Return a turn's answer as a response body, or `None` if its stream is gone."""
        stream = self._stream_of(id)
        try:
            return streams.follow(stream, last_event_id)
        except UnknownStream:
            # If its stream is gone and the turn was never saved as ended, its worker has died.
            if not last_event_id:  # Otherwise, it may be only that id which is wrong.
                sql("UPDATE turn SET status = 'lost' WHERE id = ? AND status = 'live'", id)
            return None

    def stop(self, id):
        with suppress(UnknownStream):
            streams.cancel(self._stream_of(id))

    def _stream_of(self, id):
        rows = sql("SELECT stream FROM turn WHERE id = ? AND visitor = ?", id, self.visitor)
        if not rows:
            raise Refused(404, "You have no such turn.")
        return rows[0]["stream"]

    def _earlier_messages(self):
        # A turn that was filtered is left out, or it could get every later one filtered too.
        answered = [turn for turn in self.turns() if turn["text"] and turn["status"] != "refusal"]
        for turn in answered[-TURNS_REMEMBERED:]:
            yield {"role": "user", "content": turn["prompt"]}
            yield {"role": "assistant", "content": turn["text"]}


def _status_of(error):
    """Name a failure for the page. Its message may be private, so that goes only to the log."""
    if isinstance(error, StreamCancelled):
        return "cancelled"
    if isinstance(error, (FirstEventTimeout, IdleTimeout)):
        return "stalled"
    if isinstance(error, HTTPStatusError) and error.status_code == 429:
        return "busy"
    return "failed"
