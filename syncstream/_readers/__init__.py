"""From a source of bytes, or any iterable, to a `Stream`."""
