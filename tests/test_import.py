"""What importing the package loads, and what it leaves for later."""

import subprocess
import sys

import pytest

import syncstream


def test_feeds_merges_replies_and_the_relay_are_loaded_on_first_use():
    code = """
import sys, syncstream
def loaded():
    parts = ("_feeds", "_core.merge", "_replies", "_relay")
    return [part for part in parts if f"syncstream.{part}" in sys.modules]
assert list(syncstream.sse_stream(b"data: a\\n\\n")) and not loaded()
assert set(syncstream.__all__) <= set(dir(syncstream)) and not loaded()
assert syncstream.sse_stream_reconnecting and loaded() == ["_feeds"]
from syncstream import *
assert relay is syncstream.relay and len(loaded()) == 4
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="'syncstream' has no attribute 'sse_steam'"):
        syncstream.sse_steam  # noqa: B018
