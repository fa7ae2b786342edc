"""Snapshots of a reply that is still growing."""

import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from syncstream import AnthropicAccumulator, OpenAIChatAccumulator

from .samples import SAMPLES, block, block_delta
from .support import chunk, say

text_of = SAMPLES["openai-chat"].text_of


@pytest.mark.parametrize("name", SAMPLES)
def test_earlier_snapshots_change_no_later_one_and_stay_as_they_were(name):
    sample = SAMPLES[name]
    watched, snapshots, expected = sample.accumulator(), [], []
    for count, event in enumerate(sample.events, 1):
        watched.feed(event)
        snapshots.append(watched.snapshot())
        unwatched = sample.accumulator()
        for earlier in sample.events[:count]:
            unwatched.feed(earlier)
        expected.append(json.loads(json.dumps(unwatched.snapshot(), ensure_ascii=False).encode()))
    assert snapshots == expected


def test_each_snapshot_mends_the_surrogates_so_far():
    rng = random.Random(0)
    accumulator, sent = OpenAIChatAccumulator(), ""
    for _ in range(500):
        fragment = "".join(rng.choices(["a", "é\n", "\ud83c", "\udf0d"], k=rng.randint(1, 2)))
        accumulator.feed(say(fragment))
        sent += fragment
        if rng.random() < 0.5:
            mended = sent.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            assert text_of(accumulator.snapshot()) == mended


def test_keys_and_values_that_came_whole_are_mended_too():
    accumulator = OpenAIChatAccumulator()
    accumulator.feed(chunk({"content": "a"}, usage={"n": 1, "\ud83c": [{"é": "\udf0d"}, None]}))
    assert accumulator.snapshot()["usage"] == {"n": 1, "\ufffd": [{"é": "\ufffd"}, None]}


def test_arguments_are_parsed_only_while_they_are_a_whole_object():
    accumulator, inputs = AnthropicAccumulator(), []
    accumulator.feed(block(0, type="tool_use", id="c", name="f", input={}))
    for piece in (' {"a":{', "}", "}", " \r\n\t", "x"):
        accumulator.feed(block_delta(0, "input_json_delta", partial_json=piece))
        inputs.append(accumulator.snapshot()["content"][0].get("input"))
    assert inputs == [None, None, {"a": {}}, {"a": {}}, None]


def test_threads_that_take_snapshots_during_a_feed_lose_and_repeat_nothing():
    words = [f"é{number} " for number in range(5000)]
    whole, accumulator = "".join(words), OpenAIChatAccumulator()
    accumulator.feed(say(words[0]))

    def feed():
        for word in words[1:]:
            accumulator.feed(say(word))

    def watch():
        seen = ""
        while not feeding.done():
            before, seen = seen, text_of(accumulator.snapshot())
            assert seen.startswith(before)
            assert whole.startswith(seen)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as pool:
            feeding = pool.submit(feed)
            for work in (feeding, pool.submit(watch), pool.submit(watch)):
                work.result()
    finally:
        sys.setswitchinterval(interval)
    assert text_of(accumulator.snapshot()) == whole
