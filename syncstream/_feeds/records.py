"""Telling an NDJSON feed from the page or the error that a server sent in its place."""

from __future__ import annotations

import re

from .._errors import NotAnEventStream, excerpt
from .._formats.ndjson import NdjsonParser
from .._formats.sniff import ERROR_BODY_SIZE
from .._readers.parsed import NdjsonInOrder

# Plain application/json is not among these, since an error is sent as that too.
NDJSON_TYPE = re.compile(r"ndjson|jsonl|json-seq|stream\+json")


class FeedRecords(NdjsonInOrder):
    """A feed drops a last line that lacks its newline, and such a line may be the whole body."""

    def not_a_feed(self, *, broken: bool) -> NotAnEventStream | None:
        """For a body that gave no record, return an error unless its line is a record cut short.

        A connection that is `broken` can stop anywhere, so then only the start of a page is proof.
        """
        body = self._unfinished[:ERROR_BODY_SIZE].decode("utf-8-sig", "replace")
        line = body.strip()
        if not line or NdjsonParser.is_inside_json(self) or (broken and line[0] != "<"):
            return None
        return NotAnEventStream(
            f"the server sent {excerpt(self.redact(line))} with no newline, and no NDJSON feed; "
            "check the URL, and that the request asks for a stream",
            body=body,
        )
