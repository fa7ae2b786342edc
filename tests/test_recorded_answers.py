"""What `answer()` makes of real streams. The values here were read from the recordings."""

import json

import pytest

from syncstream import StreamError

from .samples import SAMPLES
from .test_recordings import MORE, PATHS, each, pytestmark  # noqa: F401

# Every other recording is whole, and ends in a plain stop or in calls.
FAILURES = {
    *("alibaba-error-only", "groq-error-event", "openai-audio-error-mid-stream"),
    *("openrouter-error-after-finish", "openrouter-keepalives-then-error", "error-then-failed"),
    *("second-message-start", "overloaded-error", "error-as-bare-json"),
}
LENGTHS = {
    *("cut-arguments-reported-as-tool-calls", "deepseek-length-in-second-tool-call", "vllm-length"),
    *("incomplete-in-function-call", "gateway-done-sentinel", "max-tokens-in-tool-json"),
    *("max-tokens-signature-on-empty-text", "chat-length-in-thinking"),
}
REFUSALS = {"openai-refusal-logprobs", "prompt-blocked", "recitation-citations"}
NO_USAGE = {"claude-compat-tool-index-from-one", "vllm-length", "prompt-blocked"}
USAGES = {
    "usage-under-x-groq": (18, 3, None, None),
    "deepseek-reasoning-tool-call": (330, 73, 256, 28),
    "xai-reasoning-tool-call": (291, 222, 290, 196),  # Its own output leaves out the reasoning.
    "deepseek-reasoning-function-call": (366, 59, 256, 14),
    "thinking-signature-tool-use": (598, 92, 0, 53),
    "url-context-grounding": (4642, 62, None, 37),  # The fetched page is input.
    "chat-thinking-tool-call": (303, 86, None, None),
}
FORMATS = ("openai-chat", "openai-responses", "anthropic", "gemini", "ollama")


@each([path for path in (*PATHS, *MORE) if path.parent.name in FORMATS])
def test_answer_agrees_with_the_recording_and_with_its_deltas(path):
    name, reply = path.stem, SAMPLES[path.parent.name].read(path.read_bytes())
    if name in FAILURES:
        with pytest.raises(StreamError) as caught:
            reply.answer()
        assert getattr(caught.value, "retryable", False) == (name == "overloaded-error")
        assert (reply.answer_so_far().outcome, reply.answer_so_far().tool_calls) == (None, [])
        return
    deltas, answer = [delta for delta in reply if delta.choice == 0], reply.answer()
    for kind in ("text", "reasoning", "refusal"):
        assert getattr(answer, kind) == "".join(d.text for d in deltas if d.kind == kind)

    calls = {}
    for delta in deltas:
        if delta.kind == "tool_call":
            key = delta.tool_index, delta.tool_id, delta.tool_name
            calls[key] = calls.get(key, "") + delta.text
    if name in LENGTHS | REFUSALS:
        assert (answer.outcome, answer.tool_calls) == (
            "length" if name in LENGTHS else "refusal",
            [],
        )
        assert not any(id in json.dumps(answer.messages) for _, id, _ in calls)
    else:
        assert answer.outcome == ("tool_calls" if calls else "stop")
        expected = [(id, tool, json.loads(text or "{}")) for (_, id, tool), text in calls.items()]
        assert [(call.id, call.name, call.json()) for call in answer.tool_calls] == expected
        assert len({call.id for call in answer.tool_calls}) == len(calls)
        assert answer.messages or not (calls or answer.text)

    usage = answer.usage
    if name in NO_USAGE:
        assert usage == (None,) * 4
    else:
        assert usage.input >= max(usage.cached or 0, 1)
        assert usage.output >= max(usage.reasoning or 0, 1)
        assert usage == USAGES.get(name, usage)
