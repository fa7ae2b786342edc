"""The fuzz targets for what reads a reply's text: think tags, and the shortcut for like events."""

import json
import random
import re

from syncstream import AnthropicAccumulator, OpenAIChatAccumulator, SseEvent, openai_chat_stream

from ..samples import block_delta
from ..support import chunk, say
from ..test_template import history
from .fuzz_json import cut

THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>\s*(.*))?", re.S)


def think_tags(data: bytes):
    """Reasoning and answer are what one regular expression finds, however the text is cut."""
    rng, rest = random.Random(len(data)), data.decode(errors="replace")
    for text in (rest, f"<think>{rest}"):
        if len(text) - len(text.lstrip()) > 90:
            continue  # A tag may follow only so much white space.
        events = [*map(say, cut(text, rng, 1 + len(data) % 11)), chunk(finish="stop")]
        deltas = list(openai_chat_stream(events))
        found = ["".join(d.text for d in deltas if d.kind == k) for k in ("reasoning", "text")]
        match = THOUGHT.fullmatch(text)
        assert found == (list(match.groups("")) if match else ["", text])


SHAPES = [
    (OpenAIChatAccumulator, say("@")),
    (OpenAIChatAccumulator, say("@", obfuscation="x")),
    (AnthropicAccumulator, block_delta(0, "text_delta", text="@")),
]


def templates(data: bytes):
    """An event gives the same after others like it as it does when every event is parsed."""
    rng, text = random.Random(len(data)), data.decode(errors="replace")
    for make, shape in SHAPES:
        usual = json.dumps(shape, separators=(",", ":"))
        at = rng.randrange(len(usual))
        for odd in (
            usual.replace("@", text),
            usual.replace("@", json.dumps(text)[1:-1]),
            usual[:-1] + text,
            usual[:at] + text + usual[at:],
        ):
            texts = [usual] * 4 + [odd, odd, usual]
            # No two events are alike if each has its own number of spaces in front.
            unlike = [SseEvent(" " * n + each) for n, each in enumerate(texts)]
            assert history(make, map(SseEvent, texts)) == history(make, unlike)
