"""Answers that outlive their page: any request can follow one, from the start or where it left."""

from ._streams import ResumableStreams, UnknownStream

__all__ = ["ResumableStreams", "UnknownStream"]
