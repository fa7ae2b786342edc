"""What `gzip=True` reads through."""

from __future__ import annotations

from .._core.sources import Quiet, Source
from .._errors import WrongFormat, excerpt
from .._formats.gzip import MAGIC
from .._http.body import Gunzip
from .._http.receiver import READ_SIZE
from .._http.status import header, without_queries


class GzipFile(Gunzip):
    """A file or body that the caller says is gzipped."""

    def __init__(self, inner: Source[bytes]) -> None:
        super().__init__(inner, "the gzip data is corrupt")
        self._decoder.ignores_trailing_bytes = False
        # Object stores label a .gz file with this encoding, and then it has been undone already.
        self._may_be_plain = "gzip" in (header(inner.response, "Content-Encoding") or "").lower()
        self._start = b""
        self._is_gzip: bool | None = None

    def read(self, timeout: float | None) -> list[bytes] | Quiet | None:
        if self._is_gzip is not None:
            return super().read(timeout) if self._is_gzip else self._inner.read(timeout)
        chunks = self._inner.read(timeout)
        if isinstance(chunks, list):
            self._start += chunks[0]
            return self._begin() if len(self._start) >= len(MAGIC) else [b""]
        return self._begin() if chunks is None and self._start else chunks

    def _begin(self) -> list[bytes]:
        start, self._start = self._start, b""
        self._is_gzip = MAGIC.startswith(start[: len(MAGIC)])
        if self._is_gzip:
            self._decoder.feed(start)
            return [self._decoder.read(READ_SIZE)]
        if self._may_be_plain:
            return [start]
        text = without_queries(
            start.decode("utf-8", "replace"), getattr(self.response, "url", None)
        )
        raise WrongFormat(f"the data is not gzip, and starts with {excerpt(text, 40)}")
