"""Resumable streams on Redis or Valkey, through the caller's client.

Old and new workers share these keys during a deploy. So a later version may add fields, but must
still read all of this, or else use a new prefix as well.

    syncstream:v1:{id}:events   a stream. The entry 0-1 has `about`, as JSON. Each entry N-0 has
                                `data`, the events up to number N, and `end` if it is the ending
    syncstream:v1:{id}:alive    exists while the writer's heartbeat renews it
    syncstream:v1:{id}:cancel   exists once some worker has asked for a cancel
    syncstream:v1:{id}:watches  a counter that followers raise

The braces keep one stream's keys on one node of a cluster. Every key gets its expiry in the same
step that creates it, so no crash can leave one behind.
"""

from __future__ import annotations

import json
from typing import Any

from ._connections import share_of, waits_for_a_connection
from ._store import ENTRIES_IN_A_READ, LEASE, About, Entry, Pulse, Store

_ABOUT = "0-1"


class RedisStore(Store):
    def __init__(self, client: Any, ttl: float) -> None:
        self.timeout = timeout = _socket_timeout(client)
        self._client = client
        self._ttl = ttl
        self._longest_block = min(1, timeout / 2)  # A longer one would trip the socket's timeout.

    @waits_for_a_connection
    def create(self, id: str, about: About) -> None:
        with self._client.pipeline(transaction=True) as step:
            step.xadd(_key(id, "events"), {"about": json.dumps(about._asdict())}, id=_ABOUT)
            step.pexpire(_key(id, "events"), _ms(LEASE + self._ttl))
            step.set(_key(id, "alive"), 1, px=_ms(LEASE))
            step.execute()

    @waits_for_a_connection
    def append(self, id: str, entry: Entry) -> bool:
        # If Redis has lost the stream, it must not be made anew, with a hole and no expiry.
        key, options = _key(id, "events"), {"id": f"{entry.last}-0", "nomkstream": True}
        if not entry.is_ending:
            return self._client.xadd(key, {"data": entry.data}, **options) is not None
        with self._client.pipeline(transaction=True) as step:
            step.xadd(key, {"data": entry.data, "end": 1}, **options)
            step.pexpire(key, _ms(self._ttl))
            step.delete(*(_key(id, name) for name in ("alive", "cancel", "watches")))
            return step.execute()[0] is not None

    @waits_for_a_connection
    def find(self, id: str) -> tuple[About, Entry | None] | None:
        with share_of(self._client).turn(), self._client.pipeline(transaction=True) as step:
            step.xrange(_key(id, "events"), _ABOUT, _ABOUT)
            step.xrevrange(_key(id, "events"), "+", "1-0", count=1)
            first, latest = step.execute()
        if not first:
            return None
        about = json.loads(_fields(first[0][1])["about"])
        return About(*map(about.get, About._fields)), _entry(*latest[0]) if latest else None

    @waits_for_a_connection
    def read(self, id: str, after: int, wait: float) -> list[Entry]:
        share = share_of(self._client)
        with share.leave_to_block(wait) as may_block, share.turn():
            block = _ms(min(wait, self._longest_block)) if may_block else None
            found = self._client.xread({_key(id, "events"): f"{after}-1"}, ENTRIES_IN_A_READ, block)
        return [_entry(*each) for each in _entries_in(found)]

    @waits_for_a_connection
    def is_alive(self, id: str) -> bool:
        with share_of(self._client).turn():
            return bool(self._client.exists(_key(id, "alive")))

    @waits_for_a_connection
    def beat(self, id: str) -> Pulse:
        with self._client.pipeline(transaction=False) as step:
            step.pexpire(_key(id, "alive"), _ms(LEASE))
            step.pexpire(_key(id, "events"), _ms(LEASE + self._ttl))
            step.mget(_key(id, "cancel"), _key(id, "watches"))
            is_alive, has_events, (cancel, watches) = step.execute()
        return Pulse(bool(is_alive and has_events), cancel is not None, int(watches or 0))

    @waits_for_a_connection
    def ask_to_cancel(self, id: str) -> None:
        self._client.set(_key(id, "cancel"), 1, px=_ms(LEASE))

    @waits_for_a_connection
    def note_watching(self, id: str) -> None:
        with share_of(self._client).turn(), self._client.pipeline(transaction=True) as step:
            step.incr(_key(id, "watches"))
            step.pexpire(_key(id, "watches"), _ms(LEASE))
            step.execute()


def _key(id: str, name: str) -> str:
    return f"syncstream:v1:{{{id}}}:{name}"


def _ms(seconds: float) -> int:
    return max(1, round(min(seconds, 1e9) * 1000))


def _bytes(value: str | bytes) -> bytes:
    """A client may or may not have `decode_responses`."""
    return value.encode() if isinstance(value, str) else value


def _fields(fields: dict[Any, Any]) -> dict[str, bytes]:
    return {_bytes(name).decode(): _bytes(value) for name, value in fields.items()}


def _entry(id: str | bytes, sent: dict[Any, Any]) -> Entry:
    fields = _fields(sent)
    return Entry(int(_bytes(id).partition(b"-")[0]), fields["data"], "end" in fields)


def _entries_in(found: Any) -> Any:
    """The answer to XREAD is nested differently by each protocol and release of the client."""
    if not found:
        return []
    entries = next(iter(found.values())) if isinstance(found, dict) else found[0][1]
    is_nested = entries and not (entries[0] and isinstance(entries[0][0], (str, bytes)))
    return entries[0] if is_nested else entries


def _socket_timeout(client: Any) -> float:
    if not all(hasattr(client, name) for name in ("xread", "get_connection_kwargs")):
        raise TypeError(f"redis must be a Redis or Valkey client, not {type(client).__name__}")
    if hasattr(client, "aclose"):
        raise TypeError("redis must be a synchronous client, not one for asyncio")
    timeout = client.get_connection_kwargs().get("socket_timeout")
    if not timeout:
        raise ValueError(
            "this Redis client has no socket_timeout, so a frozen server would hang it for ever; "
            "make it with one, such as Redis.from_url(url, socket_timeout=5)"
        )
    return float(timeout)
