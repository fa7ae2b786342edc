"""What a stream's options come to, however many readers, wrappers and replies have added some.

Each of those adds one `Layer`. Nothing here waits or calls the caller's functions.

1. A limit that the caller passed replaces the defaults of its kind. Passed limits all hold, so the
   earliest fires, with its own hook and message. A reply's options replace its stream's,
   except that every `cancel` token stays in force.
2. A subscription's own first-event, idle and read limits belong to each connection. All others
   belong to the stream.
3. An item is progress if every `is_progress` agrees, and each sees the items of its own layer.
4. There is one grace, which any `is_terminal` or `finished_at` begins.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .clock import NEVER, Limit, Limits
from .defaults import DEFAULT_GRACE, FEED_READ_TIMEOUT, Defaults
from .options import PREDICATES, WAIT_LIMITS

Hook = Callable[[], object]

View = int
"""Which of a stream's items a handle yields. A reply has several views of its events."""
ITEMS: View = 1
"""The items as the source gives them."""
EAGER: View = 2
"""A bit that marks a view in which one item covers all that has arrived."""

_OPTIONS = {
    Limit.FIRST_EVENT: "first_event_timeout",
    Limit.IDLE: "idle_timeout",
    Limit.READ: "read_timeout",
}


class Layer(NamedTuple):
    options: Mapping[str, Any]
    """Those that the caller passed."""
    defaults: Defaults | None = None
    """Where to find the wait limits if no layer was passed any. With `None`, they are off."""
    view: View = ITEMS
    """The items that this layer's predicates see."""
    hooks: Mapping[Limit, Hook | None] = {}
    messages: Mapping[Limit, str | None] = {}
    finished_at: Callable[[], float | None] | None = None
    since: float = 0
    """When the layer was added, which starts its total."""


class Rules:
    """An unchanging stack of layers, the innermost first."""

    def __init__(self, *layers: Layer) -> None:
        self._layers = layers
        self.asking = [layer for layer in layers if any(map(layer.options.get, PREDICATES))]
        """The layers that have a predicate."""
        self.finishing = [layer for layer in layers if layer.finished_at is not None]
        """The layers that have a `finished_at`."""

    def add(self, layer: Layer) -> Rules:
        return Rules(*self._layers, layer)

    def add_reply(self, reply: Layer) -> Rules:
        """Add a layer whose options and defaults replace those beneath it."""
        replaced = {
            name
            for name, value in reply.options.items()
            if value is not None or name not in PREDICATES
        }
        beneath = (
            layer._replace(
                options={k: v for k, v in layer.options.items() if k not in replaced},
                defaults=None if reply.defaults else layer.defaults,
            )
            for layer in self._layers
        )
        return Rules(*beneath, reply)

    def limits(self, socket_timeout: float | None) -> Limits:
        """Return the stream's limits. `socket_timeout` is the one that requests was given."""
        passed = {name: min(values) for name in WAIT_LIMITS if (values := self._passed(name))}
        defaults = next((layer.defaults for layer in self._layers if layer.defaults), None)
        limits = _wait_limits(passed, defaults, socket_timeout)
        for layer in self._layers:
            total = layer.options.get("total_timeout")
            if total is not None and layer.since + total < limits.total_since + limits.total:
                limits = limits._replace(total=float(total), total_since=layer.since)
        return limits

    def connection_limits(self, own: Mapping[str, Any], socket_timeout: float | None) -> Limits:
        """Return the limits for one connection of a subscription that was passed `own`."""
        passed = {name: _seconds(value) for name, value in own.items()}
        if "read_timeout" not in own and not self._passed("read_timeout"):
            # Some read limit always stands, or a connection that died in silence would never end.
            passed["read_timeout"] = (None if own else socket_timeout) or FEED_READ_TIMEOUT
        return _wait_limits(passed, None, None)

    def passed_grace(self) -> float | None:
        graces = [layer.options["grace"] for layer in self._layers if "grace" in layer.options]
        return float(min(graces)) if graces else None

    def grace_of(self, layer: Layer) -> float:
        """Return the length of the grace that this layer begins."""
        grace = layer.options.get("grace", self.passed_grace())
        return DEFAULT_GRACE if grace is None else float(grace)

    def decides_the_end(self) -> bool:
        """Return whether the caller's `is_terminal` replaces a reply's own wait for the end."""
        return any(
            layer.view == ITEMS and layer.options.get("is_terminal") for layer in self.asking
        )

    def hooks(self, limit: Limit) -> list[Hook]:
        return [hook for layer in self._concerned(limit) if (hook := layer.hooks.get(limit))]

    def message(self, limit: Limit) -> str | None:
        messages = (layer.messages.get(limit) for layer in self._concerned(limit))
        return next((message for message in messages if message is not None), None)

    def _passed(self, name: str) -> list[float]:
        return [_seconds(layer.options[name]) for layer in self._layers if name in layer.options]

    def _concerned(self, limit: Limit) -> list[Layer]:
        """Return the layers whose own limit has passed, and then those with none of their own."""
        name = _OPTIONS.get(limit, "")
        if limit is Limit.FIRST_EVENT and not self._passed(name):
            name = "idle_timeout"  # It stands in for the first-event limit.
        earliest = min(self._passed(name), default=NEVER)
        layers = self._layers[::-1]
        return [
            *(x for x in layers if name in x.options and _seconds(x.options[name]) == earliest),
            *(x for x in layers if name not in x.options),
        ]


def _seconds(value: float | None) -> float:
    """Both `None` and 0 turn a wait limit off."""
    return float(value or NEVER)


def _wait_limits(
    passed: Mapping[str, float], defaults: Defaults | None, socket_timeout: float | None
) -> Limits:
    if "idle_timeout" in passed or defaults is None:
        idle = passed.get("idle_timeout", NEVER)
    else:
        idle = _seconds(defaults.idle())

    if "first_event_timeout" in passed:
        first_event = passed["first_event_timeout"]
    elif defaults is None or ("idle_timeout" in passed and not defaults.has_first_event_variable()):
        first_event = idle
    else:
        first_event = _seconds(defaults.first_event(None if idle == NEVER else idle))

    if "read_timeout" in passed:
        first_read = read = passed["read_timeout"]
    else:
        # A caller who passes a limit means it, even if they gave requests a shorter one.
        read = NEVER if "idle_timeout" in passed else _seconds(socket_timeout)
        first_read = NEVER if "first_event_timeout" in passed else read
    return Limits(first_event, idle, first_read, read)
