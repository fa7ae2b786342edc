"""A tool-calling loop: python examples/tool_loop.py URL MODEL "What is the weather in Oslo?"

URL is any OpenAI-compatible /v1/chat/completions. Set API_KEY if it needs one.
"""

import json
import os
import sys

from syncstream import open_stream, openai_chat_stream


def get_weather(city):
    return {"city": city, "celsius": 7, "sky": "rain"}


CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": "get_weather", "parameters": CITY}}]
FUNCTIONS = {"get_weather": get_weather}

url, model, question = sys.argv[1:]
headers = {"Authorization": f"Bearer {os.environ.get('API_KEY', 'none')}"}
messages = [{"role": "user", "content": question}]

for _ in range(5):
    body = {"model": model, "messages": messages, "tools": TOOLS, "stream": True}
    with openai_chat_stream(open_stream("POST", url, json=body, headers=headers)) as reply:
        for text in reply.iter_text():
            print("".join(c for c in text if c.isprintable() or c in "\n\t"), end="", flush=True)
        message = reply.result()["choices"][0]["message"]  # raises unless the answer is whole
    messages.append(message)
    if not message.get("tool_calls"):
        break
    for call in message["tool_calls"]:
        try:
            result = FUNCTIONS[call["function"]["name"]](
                **json.loads(call["function"]["arguments"])
            )
        except (KeyError, TypeError, ValueError) as error:  # the model can try again
            result = {"error": repr(error)}
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
print()
