"""Telling an NDJSON feed from the page or the error that a server sent in its place."""

from __future__ import annotations

import re

from .._errors import NotAnEventStream, cut_short, excerpt
from .._formats.ndjson import NdjsonParser
from .._formats.sniff import ERROR_BODY_SIZE
from .._readers.parsed import NdjsonInOrder

# Plain application/json is not among these, since an error is sent as that too.
NDJSON_TYPE = re.compile(r"ndjson|jsonl|json-seq|stream\+json")


class FeedRecords(NdjsonInOrder):
    """A feed drops a last line that lacks its newline, and such a line may be the whole body."""

    def judge_lone_line(self, *, broken: bool, again: bool) -> Exception | None:
        """For a body that gave no record, return the error that its unfinished line amounts to.

        A page is plain at once. Any other line may be a record that lost only its newline, so it is
        proof only if the connection was not `broken`, and this has now happened `again`.
        """
        body = self._unfinished[:ERROR_BODY_SIZE].decode("utf-8-sig", "replace")
        line = body.strip()
        is_a_page = line.startswith("<")
        if not is_a_page and (broken or not line or NdjsonParser.is_inside_json(self)):
            return None
        what = f"the server sent only {excerpt(self.redact(line))}, with no newline"
        if not (is_a_page or again):
            return cut_short(what)
        advice = "check the URL, and that the request asks for a stream"
        return NotAnEventStream(f"{what}, which is no NDJSON feed; {advice}", body=body)
