"""What importing the package loads, and what it leaves for later."""

import subprocess
import sys

import pytest

import syncstream


def test_replies_and_the_relay_are_loaded_on_first_use():
    code = """
import sys, syncstream
def loaded():
    return {"syncstream._replies", "syncstream._relay"} & sys.modules.keys()
assert list(syncstream.sse_stream(b"data: a\\n\\n")) and not loaded()
assert set(syncstream.__all__) <= set(dir(syncstream)) and not loaded()
from syncstream import *
assert relay is syncstream.relay and len(loaded()) == 2
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_unknown_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="'syncstream' has no attribute 'sse_steam'"):
        syncstream.sse_steam  # noqa: B018
