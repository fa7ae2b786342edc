"""A tool-calling loop: python examples/tool_loop.py URL MODEL "What is the weather in Oslo?"

The end of the URL chooses the format: /chat/completions, /responses, /messages, /api/chat for
Ollama, :streamGenerateContent?alt=sse or /interactions for Gemini, or /converse-stream for Bedrock.
Set API_KEY if it needs one. Only the requests differ, and the loop is the same for all.
"""

import json
import os
import sys

import syncstream

url, model, question = sys.argv[1:]
key = os.environ.get("API_KEY", "none")
history = []  # the turns after the question


def get_weather(city):
    return {"city": city, "celsius": 7, "sky": "rain"}


FUNCTIONS = {"get_weather": get_weather}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
NAMED = {"name": "get_weather", "description": "Get the weather in a city."}
TOOL = {**NAMED, "parameters": CITY}


def send():
    body, headers = {"model": model, "stream": True}, {"Authorization": f"Bearer {key}"}
    turns = [{"role": "user", "content": question}, *history]
    if url.endswith("/responses"):
        read = syncstream.openai_responses_stream
        body |= {"input": turns, "tools": [{"type": "function", **TOOL}]}
    elif url.endswith("/messages"):
        read = syncstream.anthropic_stream
        body |= {"messages": turns, "tools": [{**NAMED, "input_schema": CITY}], "max_tokens": 1000}
        headers = {"x-api-key": key, "anthropic-version": "2023-06-01"}
    elif url.endswith(":streamGenerateContent?alt=sse"):  # The URL names the model.
        read, headers = syncstream.gemini_stream, {"x-goog-api-key": key}
        turns[0] = {"role": "user", "parts": [{"text": question}]}
        body = {"contents": turns, "tools": [{"functionDeclarations": [TOOL]}]}
    elif url.endswith("/interactions"):
        read, headers = syncstream.gemini_interactions_stream, {"x-goog-api-key": key}
        turns[0] = {"type": "user_input", "content": [{"type": "text", "text": question}]}
        body |= {"input": turns, "tools": [{"type": "function", **TOOL}], "store": False}
    elif url.endswith("/converse-stream"):  # The URL names the model.
        read = syncstream.bedrock_stream
        turns[0] = {"role": "user", "content": [{"text": question}]}
        tool = {"toolSpec": {**NAMED, "inputSchema": {"json": CITY}}}
        body = {"messages": turns, "toolConfig": {"tools": [tool]}}
    else:
        is_ollama = url.endswith("/api/chat")
        read = syncstream.ollama_stream if is_ollama else syncstream.openai_chat_stream
        body |= {"messages": turns, "tools": [{"type": "function", "function": TOOL}]}
    return read(syncstream.open_stream("POST", url, json=body, headers=headers))


def run(call):
    try:
        return json.dumps(FUNCTIONS[call.name](**call.json()))
    except (KeyError, TypeError, syncstream.InvalidJson) as error:  # The model can try again.
        return json.dumps({"error": repr(error)})


def results_of(answer):
    ran = [(call, run(call)) for call in answer.tool_calls]
    if answer.format == "openai-responses":
        return [{"type": "function_call_output", "call_id": c.id, "output": r} for c, r in ran]
    if answer.format == "anthropic":
        blocks = [{"type": "tool_result", "tool_use_id": c.id, "content": r} for c, r in ran]
        return [{"role": "user", "content": blocks}]
    if answer.format == "gemini":  # A result has an id only if Gemini gave the call one.
        sent = [part.get("functionCall", {}).get("id") for part in answer.messages[0]["parts"]]
        results = [
            {"name": c.name, "response": {"output": r}} | ({"id": c.id} if c.id in sent else {})
            for c, r in ran
        ]
        return [{"role": "user", "parts": [{"functionResponse": result} for result in results]}]
    if answer.format == "gemini-interactions":
        step = {"type": "function_result"}
        return [{**step, "call_id": c.id, "name": c.name, "result": r} for c, r in ran]
    if answer.format == "bedrock":
        blocks = [{"toolResult": {"toolUseId": c.id, "content": [{"text": r}]}} for c, r in ran]
        return [{"role": "user", "content": blocks}]
    return [{"role": "tool", "tool_call_id": c.id, "content": r} for c, r in ran]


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
