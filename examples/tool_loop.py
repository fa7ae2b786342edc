"""A tool-calling loop: python examples/tool_loop.py URL MODEL "What is the weather in Oslo?"

The URL's path chooses the format: /v1/chat/completions, /v1/responses, /v1/messages or Ollama's
/api/chat. Set API_KEY if it needs one. Only the requests differ, and the loop is the same for all.
"""

import json
import os
import sys

import syncstream

url, model, question = sys.argv[1:]
key = os.environ.get("API_KEY", "none")
history = [{"role": "user", "content": question}]


def get_weather(city):
    return {"city": city, "celsius": 7, "sky": "rain"}


FUNCTIONS = {"get_weather": get_weather}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "get_weather", "description": "Get the weather in a city.", "parameters": CITY}


def send():
    body, headers = {"model": model, "stream": True}, {"Authorization": f"Bearer {key}"}
    if url.endswith("/responses"):
        read = syncstream.openai_responses_stream
        body |= {"input": history, "tools": [{"type": "function", **TOOL}]}
    elif url.endswith("/messages"):
        read = syncstream.anthropic_stream
        tool = {"name": TOOL["name"], "description": TOOL["description"], "input_schema": CITY}
        body |= {"messages": history, "tools": [tool], "max_tokens": 1000}
        headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
    else:
        is_ollama = url.endswith("/api/chat")
        read = syncstream.ollama_stream if is_ollama else syncstream.openai_chat_stream
        body |= {"messages": history, "tools": [{"type": "function", "function": TOOL}]}
    return read(syncstream.open_stream("POST", url, json=body, headers=headers))


def run(call):
    try:
        return json.dumps(FUNCTIONS[call.name](**call.json()))
    except (KeyError, TypeError, syncstream.InvalidJson) as error:  # The model can try again.
        return json.dumps({"error": repr(error)})


def results_of(answer):
    results = [(call.id, run(call)) for call in answer.tool_calls]
    if answer.format == "openai-responses":
        return [{"type": "function_call_output", "call_id": id, "output": r} for id, r in results]
    if answer.format == "anthropic":
        blocks = [{"type": "tool_result", "tool_use_id": id, "content": r} for id, r in results]
        return [{"role": "user", "content": blocks}]
    return [{"role": "tool", "tool_call_id": id, "content": r} for id, r in results]


for _ in range(5):
    with syncstream.open_reply(send, total_timeout=300) as reply:
        for text in reply.iter_text():
            print("".join(c for c in text if c.isprintable() or c in "\n\t"), end="", flush=True)
        answer = reply.answer()  # This raises unless the answer is whole.
    history += answer.messages
    if answer.outcome == "tool_calls":
        history += results_of(answer)
    elif answer.outcome != "paused":
        break
print()
if answer.outcome != "stop":
    sys.exit(f"The model did not finish its answer: {answer.outcome}")
