"""python examples/chat/django_app.py, then open http://127.0.0.1:8000

For a server of your own, `wsgi` and `asgi` are the applications.
"""

import json
import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import django
import requests
import upstream
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.handlers.asgi import ASGIRequest
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.db import connection, models
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path
from django.views.decorators.http import require_POST

from syncstream import SSE_HEADERS, relay

DATABASE = os.environ.get("CHAT_DB", "django-chat.sqlite3")
settings.configure(
    ALLOWED_HOSTS=["127.0.0.1", "localhost"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": DATABASE}},
    ROOT_URLCONF=__name__,
    SECRET_KEY=secrets.token_hex(),
)
django.setup()


class Answer(models.Model):
    id = models.AutoField(primary_key=True)
    prompt = models.TextField()
    text = models.TextField()
    status = models.TextField()
    client = models.TextField()

    class Meta:
        app_label = "chat"


def page(request):
    return HttpResponse(Path(__file__).with_name("page.html").read_bytes())


@require_POST
def chat(request):
    try:
        # Another site's form cannot send this content type.
        body = json.loads(request.body) if request.content_type == "application/json" else None
    except ValueError:
        body = None
    prompt = body.get("prompt") if isinstance(body, dict) else None
    if not isinstance(prompt, str):
        return JsonResponse({"error": 'Send {"prompt": "..."}.'}, status=400)
    try:
        reply = upstream.ask(prompt)
    except requests.RequestException as error:
        refusal, status = upstream.refusal(error)
        return JsonResponse(refusal, status=status)

    def save(error):
        row = upstream.record(prompt, reply, error)
        Answer.objects.create(**row, client=request.META["REMOTE_ADDR"])

    events = relay(reply, on_end=save)
    is_asgi = isinstance(request, ASGIRequest)
    return StreamingHttpResponse(aiter(events) if is_asgi else events, headers=SSE_HEADERS)


def history(request):
    rows = Answer.objects.order_by("id").values("prompt", "text", "status", "client")
    return JsonResponse({"answers": list(rows)})


def create_table():
    """A real project has a migration for this."""
    if Answer._meta.db_table not in connection.introspection.table_names():
        with connection.schema_editor() as editor:
            editor.create_model(Answer)
    connection.close()


# On a thread, as an ASGI server may import this module inside its event loop.
with ThreadPoolExecutor() as pool:
    pool.submit(create_table).result()

urlpatterns = [path("", page), path("chat", chat), path("history", history)]
wsgi, asgi = get_wsgi_application(), get_asgi_application()

if __name__ == "__main__":
    call_command("runserver", os.environ.get("PORT", "8000"), use_reloader=False)
