"""A world with no sockets and no threads, in which time passes only when something waits.

The readers, handles and engine are the real ones. The clock, the watchdog and the sources are not.
"""

import heapq
import io
import itertools
import sys
import threading
import time
from functools import partial

import pytest
import requests

from syncstream import sse_stream_reconnecting
from syncstream._core import watchdog
from syncstream._core.clock import NEVER
from syncstream._core.sources import QUIET, Aside, Connected, Source, WithAsides, aborted
from syncstream._core.stream import engine_of

END = "the end"
CONNECT = "a new connection"

_EPOCH = 1024.0  # Like the real clock, this one does not start at zero.
_MOST_STEPS = 100_000


def on_this_thread(simulated, real):
    """The real watchdog may wake during a test. On a false clock, it would then oversleep."""
    thread = threading.get_ident()
    return lambda: simulated() if threading.get_ident() == thread else real()


class World:
    """Keeps the time, and does what the watchdog and other threads would do as it passes."""

    def __init__(self, monkeypatch):
        self.now = 0.0
        self.watchdog_runs = True
        self.alarms = 0
        """How many times the watchdog has been asked to look."""
        self._patch = monkeypatch.setattr
        self._agenda = []
        self._order = itertools.count()
        self._steps = 0
        clock = on_this_thread(self.monotonic, time.monotonic)
        for name, module in list(sys.modules.items()):
            if name.startswith(("syncstream._core.", "syncstream._relay.")):
                self._patch(module, "monotonic", clock, raising=False)
        self._patch(watchdog, "current", on_this_thread(lambda: self, watchdog.current))
        self._patch("syncstream._readers.plain.body_of", lambda response: response.source)
        self._patch("syncstream._readers.iterables.pulled", lambda source: source)
        self.set_platform("linux")

    def set_platform(self, name):
        self._patch("syncstream._core.watchdog.sys", type("sys", (), {"platform": name}))

    def monotonic(self):
        self.count_step()
        return _EPOCH + self.now

    def count_step(self):
        self._steps += 1
        if self._steps > _MOST_STEPS:
            pytest.fail("the reader spins")

    def at(self, when, action):
        """Have another thread do something."""
        heapq.heappush(self._agenda, (when, next(self._order), action))

    def sleep(self, seconds):
        self.wait(lambda: False, self.now + seconds)

    def wait(self, is_woken, until):
        while True:
            self.count_step()
            due = self._agenda[0][0] if self._agenda else NEVER
            if due <= self.now:
                heapq.heappop(self._agenda)[2]()
            elif is_woken() or until <= self.now:
                return
            elif min(due, until) > 1e5:
                pytest.fail("the reader hangs")
            else:
                self.now = min(due, until)

    def register(self, entry):
        """Stand in for the watchdog."""
        deadline, _, reference = entry
        self.alarms += 1
        self.at(deadline - _EPOCH, partial(self._ring, deadline, reference))

    def source(self, *steps):
        return Scripted(self, steps)

    def response(self, *steps, status=200, timeout=None):
        """Return a response whose body follows these steps."""
        response = requests.Response()
        response.status_code, response.raw = status, io.BytesIO()
        response.headers["Content-Type"] = "text/event-stream"
        response.source = source = self.source(*steps)
        source.response, source.socket_timeout = response, timeout
        return response

    def subscribe(self, *steps, timeout=None, **options):
        """Return a subscription and its source, which redials while it has a `CONNECT` left."""
        source = self.source(*steps)

        def dialer(target, policy, cursor, new_parser, limits):
            source.connected = Connected(limits, timeout)
            return source

        self._patch("syncstream._feeds.subscription.Dialer", dialer)
        return sse_stream_reconnecting(pytest.fail, **options), source

    def trace(self, items, body=0):
        """Read to the end, and return when each item came, and then the end or the error's type."""
        seen = []
        try:
            for item in items:
                seen.append((round(self.now, 6), item))
                self.sleep(body)
        except Exception as error:
            return [*seen, (round(self.now, 6), type(error))]
        return [*seen, (round(self.now, 6), END)]

    def _ring(self, deadline, reference):
        alarm = reference()
        if alarm is not None and not alarm.retired and self.watchdog_runs:
            if alarm.wake_at <= deadline:
                alarm.wake_at = NEVER
            alarm.check(self.monotonic())


class Scripted(Source):
    """Each step is a time and what arrives then: items, `END`, `CONNECT` or an exception.

    A time alone is a ping.
    """

    lag = 0.02

    def __init__(self, world, steps):
        self.steps = list(steps)
        self.timeouts = []
        """What each read was given."""
        self.redials = []
        self.closes = 0
        self.aborted_at = NEVER
        self.abort_looks_clean = False
        self.read_takes = 0
        self.connected = None
        self._world = world
        self._reading = False

    def __iter__(self):
        pytest.fail("only an engine reads a source")

    @property
    def next_arrival(self):
        return self.steps[0][0] if self.steps else NEVER

    def read(self, timeout):
        world = self._world
        if self.closes or self._reading or (timeout or 0) < 0:
            pytest.fail("a read came after the close, beside another or with a negative timeout")
        self.timeouts.append(timeout)
        self._reading = True
        until = NEVER if timeout is None else world.now + timeout
        world.wait(lambda: self.aborted_at != NEVER, min(until, self.next_arrival))
        if self.aborted_at == NEVER:
            world.sleep(self.read_takes)
        self._reading = False
        if self.next_arrival <= min(world.now, self.aborted_at):
            return self._result(*self.steps.pop(0)[1:])
        if self.aborted_at == NEVER:
            return QUIET
        return self._result(END if self.abort_looks_clean else aborted())

    def watch(self, wake):
        self.wake = wake
        return self

    def abort(self):
        self.aborted_at = min(self.aborted_at, self._world.now)

    def close(self):
        if self._reading:
            pytest.fail("the source was closed beside a read")
        self.closes += 1

    def redial(self, error):
        if self.connected is None:
            return False
        self.redials.append((self._world.now, error))
        self.steps = list(itertools.dropwhile(lambda step: CONNECT not in step, self.steps))
        return bool(self.steps)

    def _result(self, *items):
        if items == (END,):
            return None
        if items == (CONNECT,):
            items = (self.connected,)
        if items and isinstance(items[0], BaseException):
            raise items[0]
        return (WithAsides if any(isinstance(item, Aside) for item in items) else list)(items)


def blocking(world, stream):
    return stream


def polling(world, stream):
    while True:
        while not stream.poll(7):
            pass
        try:
            yield next(stream)
        except StopIteration:
            return


def batching(world, stream):
    return itertools.chain.from_iterable(stream.batches(1))


def watching(world, stream):
    """Read as a merge reads each of its members."""
    engine, view = engine_of(stream)
    woken = []
    while (items := engine.read(view, 0, 1)) is not None:
        if items is not QUIET:
            yield from items
        woken.clear()
        socket, deadline = engine.watch(lambda: woken.append(True))
        arrival = NEVER if socket is None else socket.next_arrival
        world.wait(lambda: woken, min(deadline - _EPOCH, arrival))
    if error := engine.error(view):
        raise error


WAYS_TO_READ = [blocking, polling, batching, watching]
