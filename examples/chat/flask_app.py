"""python examples/chat/flask_app.py, then open http://127.0.0.1:8000"""

import os

import chat
from flask import Flask, Response, request

app = Flask(__name__)
app.config["MAX_CONTENT_LENGTH"] = 1_000_000


def conversation():
    return chat.Conversation(request.cookies.get("visitor"))


@app.errorhandler(chat.Refused)
def refused(error):
    return {"error": str(error)}, error.status


@app.get("/")
def page():
    response = Response(chat.PAGE, headers=chat.PRIVATE)
    visitor = chat.welcome(request.cookies.get("visitor"))
    response.set_cookie("visitor", visitor, secure=request.is_secure, **chat.COOKIE)
    return response


@app.get("/turns")
def turns():
    return {"turns": conversation().turns()}, chat.PRIVATE


@app.post("/turns")
def ask():
    return {"id": conversation().ask(request.get_json(silent=True))}


@app.get("/turns/<id>")
def follow(id):
    body = conversation().follow(id, request.headers.get("Last-Event-ID"))
    if body is None:
        return "", 204  # This tells an EventSource not to try again.
    return Response(body, headers=body.headers)


@app.delete("/turns/<id>")
def stop(id):
    conversation().stop(id)
    return "", 204


if __name__ == "__main__":
    app.run(port=int(os.environ.get("PORT", "8000")))
