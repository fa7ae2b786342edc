"""Starting, following and cancelling streams by id."""

from __future__ import annotations

import os
import re
import secrets
from collections.abc import Iterable
from functools import partial
from typing import Any

from .._core.defaults import check_seconds
from .._core.keywords import explains_misplaced
from .._errors import interrupted_by
from .._formats.lines import size_limit
from .._relay.body import OnEnd, Relay, check_on_end
from .._relay.outflow import Outflow
from .._relay.protocols import ProtocolName
from ._follower import Follower
from ._redis import RedisStore
from ._store import About, Entry, MemoryStore
from ._writer import Writer

_STREAM_ID = re.compile(r"[\w-]{22}", re.A)
_EVENT_ID = re.compile(r"\d{1,15}", re.A)
_HOMES = {
    **dict.fromkeys(["redis", "ttl", "unwatched_timeout", "max_size"], "ResumableStreams"),
    **dict.fromkeys(["protocol", "on_end"], "the method start"),
    **dict.fromkeys(["last_event_id", "keepalive"], "the method follow"),
}


class UnknownStream(LookupError):
    """A stream's id or `last_event_id` is unknown, malformed or expired. Answer it with 204."""


class ResumableStreams:
    """Streams that are read in the background, so that they survive a reload or a lost connection.

    They are kept in this process, or with a Redis or Valkey client as `redis`, for all workers.
    Each stays for `ttl` seconds after its end, and fails once it is over `max_size` bytes. With
    `unwatched_timeout`, it is cancelled when nobody has followed it for that many seconds.

    Raises `ValueError` if the client has no `socket_timeout`.
    """

    @explains_misplaced(_HOMES)
    def __init__(
        self,
        redis: Any = None,
        *,
        ttl: float = 600,
        unwatched_timeout: float | None = None,
        max_size: int | None = 16 * 1024 * 1024,
    ) -> None:
        check_seconds("ttl", ttl, optional=False)
        check_seconds("unwatched_timeout", unwatched_timeout)
        if not ttl:
            raise ValueError("ttl must be more than 0, or followers could miss a stream's end")
        self._store = MemoryStore(ttl) if redis is None else RedisStore(redis, ttl)
        self._unwatched_timeout = unwatched_timeout or None
        self._max_size = size_limit(max_size, "max_size")
        self._writers: dict[str, Writer] = {}  # of the live streams that this process reads

    @explains_misplaced(_HOMES)
    def start(
        self,
        source: Iterable[Any],
        *,
        protocol: ProtocolName = "plain",
        on_end: OnEnd | None = None,
    ) -> str:
        """Begin to read what `relay` would, on a background thread, and return the stream's id.

        Whoever holds the id can read and cancel the stream, so check who owns it. `on_end(error)`
        runs once, on that thread, before followers get the ending. A normal exit of the process
        cancels the stream, and waits up to 5 s for those two things.
        """
        check_on_end(on_end)
        outflow = Outflow(source, protocol)
        id, body = secrets.token_urlsafe(16), Relay(outflow, None, on_end)
        writer = Writer(
            self._store, id, body, outflow.protocol, self._max_size, self._unwatched_timeout
        )
        try:
            self._store.create(id, About(protocol, outflow.format, self._unwatched_timeout))
            self._writers[id] = writer
            writer.start(partial(self._writers.pop, id, None))
        except BaseException as error:  # Nobody has the id, so nobody else could stop the stream.
            self._writers.pop(id, None)
            self._store.discard(id)
            body.fail(error if isinstance(error, Exception) else interrupted_by(error))
            body.close()
            raise
        return id

    @explains_misplaced(_HOMES)
    def follow(
        self, stream_id: str, last_event_id: str | None = None, *, keepalive: float | None = 1
    ) -> Relay:
        """Return a response body that replays a stream, and then goes on live.

        It starts after `last_event_id`, or else at the start. Any number may follow a stream, and
        one that leaves stops nothing. Raises `UnknownStream` if either id is unknown, malformed or
        expired.
        """
        check_seconds("keepalive", keepalive)
        about, latest = self._find(stream_id)
        after = _event_number(last_event_id, 0 if latest is None else latest.last)
        follower = Follower(self._store, stream_id, about, after, latest)
        if (writer := self._writer_of(stream_id)) is None:
            return Relay(follower, keepalive, None)
        writer.add_follower(follower)
        return Relay(follower, keepalive, lambda _: writer.remove_follower(follower))

    def cancel(self, stream_id: str) -> None:
        """Stop a stream from any worker. Its followers get the failure ending.

        This does nothing to one that has ended. Raises `UnknownStream` as `follow` does.
        """
        if (writer := self._writer_of(stream_id)) is not None:
            writer.cancel("ResumableStreams.cancel() was called")
            return
        _, latest = self._find(stream_id)
        if latest is None or not latest.is_ending:
            self._store.ask_to_cancel(stream_id)

    def _writer_of(self, id: object) -> Writer | None:
        """Return a stream's writer if it runs here. A forked child has only a lifeless copy."""
        writer = self._writers.get(id) if isinstance(id, str) else None
        return writer if writer is not None and writer.pid == os.getpid() else None

    def _find(self, id: object) -> tuple[About, Entry | None]:
        found = self._store.find(id) if isinstance(id, str) and _STREAM_ID.fullmatch(id) else None
        if found is None:
            raise UnknownStream("there is no stream with this id; it may have expired")
        return found


def _event_number(last_event_id: object, latest: int) -> int:
    if last_event_id is None or last_event_id == "":
        return 0
    text = str(last_event_id).strip()
    if not _EVENT_ID.fullmatch(text) or int(text) > latest:
        raise UnknownStream("this stream has no event with that last_event_id")
    return int(text)
