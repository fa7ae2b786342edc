"""Section 9.2.6 of the WHATWG HTML standard, read word for word with no thought of speed."""

import re


def naive_sse(body):
    text = body.decode("utf-8", "replace").removeprefix("\ufeff")
    events, data, name, last_id = [], "", "", ""
    for line in re.split("\r\n|\n|\r", text)[:-1]:
        if line == "":
            if data:
                events.append((data[:-1], name or "message", last_id))
            data = name = ""
        elif not line.startswith(":"):
            field, _, value = line.partition(":")
            value = value.removeprefix(" ")
            if field == "event":
                name = value
            elif field == "data":
                data += value + "\n"
            elif field == "id" and "\0" not in value:
                last_id = value
    return events
