"""Two gaps in urllib3's decompression. With a decoder that we do not know, neither acts."""

from __future__ import annotations

from typing import Any

from .._errors import IncompleteStream
from .chunks import READ_SIZE

_GZIP_TRAILING_GARBAGE = 2  # urllib3's GzipDecoderState.SWALLOW_DATA


def _decompressor(raw: Any) -> Any:
    return getattr(getattr(raw, "_decoder", None), "_obj", None)


def release_withheld(raw: Any) -> None:
    """Brotli keeps the tail of a large burst until its next call, so call it before waiting."""
    decompressor = _decompressor(raw)
    if hasattr(decompressor, "is_finished") and not decompressor.is_finished():
        decoded = raw._decoded_buffer
        if not len(decoded) and (data := raw._decode(b"", True, False, max_length=READ_SIZE)):
            decoded.put(data)


def check_decoder_ended(raw: Any) -> None:
    """A compressed body that stops early can look whole to HTTP, and urllib3 lets it pass."""
    decompressor = _decompressor(raw)
    if hasattr(decompressor, "is_finished"):
        ended = decompressor.is_finished()
    else:
        ended = getattr(decompressor, "eof", True)
    if not ended and raw.tell() and getattr(raw._decoder, "_state", 0) != _GZIP_TRAILING_GARBAGE:
        raise IncompleteStream(
            "the compressed body stops before its end; "
            "what was delivered is whole, but more was due, so retry the request"
        )
