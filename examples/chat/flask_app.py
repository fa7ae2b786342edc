"""python examples/chat/flask_app.py, then open http://127.0.0.1:8000"""

import os
import sqlite3
from contextlib import closing

import requests
import upstream
from flask import Flask, Response, request, send_file

from syncstream import SSE_HEADERS, relay

app = Flask(__name__)


def sql(statement, values=()):
    with closing(sqlite3.connect(os.environ.get("CHAT_DB", "flask-chat.sqlite3"))) as db, db:
        db.row_factory = sqlite3.Row
        return [dict(row) for row in db.execute(statement, values)]


sql("CREATE TABLE IF NOT EXISTS answer (prompt, text, status, client)")


@app.get("/")
def page():
    return send_file("page.html")


@app.post("/chat")
def chat():
    prompt = request.json.get("prompt") if isinstance(request.json, dict) else None
    if not isinstance(prompt, str):
        return {"error": 'Send {"prompt": "..."}.'}, 400
    try:
        reply = upstream.ask(prompt)
    except requests.RequestException as error:
        return upstream.refusal(error)

    def save(error):
        row = upstream.record(prompt, reply, error) | {"client": request.remote_addr}
        sql("INSERT INTO answer VALUES (:prompt, :text, :status, :client)", row)

    return Response(relay(reply, on_end=save), headers=SSE_HEADERS)


@app.get("/history")
def history():
    return {"answers": sql("SELECT * FROM answer ORDER BY rowid")}


if __name__ == "__main__":
    app.run(port=int(os.environ.get("PORT", "8000")))
