"""Waiting for any of many sockets, or for a call from another thread."""

from __future__ import annotations

import selectors
import socket
import time
from collections import deque
from contextlib import suppress
from time import monotonic

from .pace import Pace
from .sources import Selectable
from .watchdog import longest_wait


class Poller:
    """Knows those that it waits for by number. Only `wake` may be called from another thread."""

    def __init__(self) -> None:
        self._woken: deque[int] = deque()
        self._sleeping = False
        self._pace = Pace(monotonic())
        self._longest_wait = longest_wait()
        self._watched: dict[int, tuple[Selectable, int]] = {}  # each socket, and its descriptor
        self._ghosts: set[int] = set()  # descriptors that were closed while they were watched
        self._bell, self._ringer = socket.socketpair()
        self._bell.setblocking(False)
        self._ringer.setblocking(False)
        self._selector = self._new_selector()

    @property
    def has_woken(self) -> bool:
        return bool(self._woken)

    def wake(self, number: int) -> None:
        # This appends and then reads `_sleeping`, while `wait` sets that and then reads the deque.
        # So one of the two always sees the other, and no system call is made unless it is needed.
        self._woken.append(number)
        if self._sleeping:
            with suppress(OSError):  # The bell is ringing already, or the poller is closed.
                self._ringer.send(b"!")

    def take_woken(self) -> dict[int, None]:
        woken = self._woken
        return {woken.popleft(): None for _ in range(len(woken))}

    def watch(self, number: int, sock: Selectable | None) -> None:
        """Wait for this socket from now on, in place of any earlier one of that number."""
        before = self._watched.get(number)
        if (before[0] if before else None) is sock:
            return
        if before is not None:
            self._forget(number)
        if sock is None:
            return
        descriptor = _descriptor_of(sock)
        try:
            # A closed socket's descriptor is reused at once, and a pooled one changes hands.
            if (stale := self._selector.get_map().get(descriptor)) is not None:
                self._forget(stale.data)
            if descriptor in self._ghosts:  # The closed socket's events would pass for this one's.
                self._start_afresh()
            self._selector.register(descriptor, selectors.EVENT_READ, number)
            self._watched[number] = sock, descriptor
        except (OSError, ValueError):
            self.wake(number)  # Another thread has closed it, which a read will report.

    def wait(self, timeout: float) -> dict[int, None]:
        """Return the numbers that are ready, each once, after waiting up to `timeout` for one."""
        if not self._woken and (pause := min(timeout, self._pace.next_look - monotonic())) > 0:
            time.sleep(pause)
            timeout -= pause
        self._sleeping = True
        timeout = 0 if self._woken else max(0, min(timeout, self._longest_wait))
        began = monotonic()
        try:
            events = self._selector.select(timeout)
        except OSError as error:
            if error.errno is None:  # It is a signal handler's, such as a TimeoutError.
                raise
            events = []  # Some selectors refuse to wait once one of their sockets has been closed.
        finally:
            self._sleeping = False
        ready = {key.data: None for key, _ in events}
        if ready.pop(None, True) is None:
            with suppress(OSError):
                self._bell.recv(4096)
        self._pace.looked(now := monotonic(), ready)
        if not events and timeout > 0.01 and now - began < timeout / 2:
            self._start_afresh()
        return ready | self.take_woken() if self._woken else ready

    def close(self) -> None:
        if hasattr(self, "_selector"):  # It is not if there were no descriptors left to make it.
            for resource in (self._selector, self._bell, self._ringer):
                resource.close()

    __del__ = close

    def _new_selector(self) -> selectors.BaseSelector:
        selector = selectors.DefaultSelector()
        selector.register(self._bell, selectors.EVENT_READ)
        return selector

    def _forget(self, number: int) -> None:
        sock, descriptor = self._watched.pop(number)
        if _descriptor_of(sock) != descriptor:
            self._ghosts.add(descriptor)
        self._selector.unregister(descriptor)

    def _start_afresh(self) -> None:
        """Recover from a selector that no longer sleeps, because of a socket that was closed.

        epoll goes on reporting such a socket for as long as a forked child has a copy of it.
        """
        self._selector.close()
        self._selector = self._new_selector()
        self._woken.extend(self._watched)  # Each is watched again after its next turn.
        self._watched.clear()
        self._ghosts.clear()


def _descriptor_of(sock: Selectable) -> int:
    try:
        return sock.fileno()
    except ValueError:  # A closed file raises where a closed socket gives -1.
        return -1
