"""python examples/chat/django_app.py, then open http://127.0.0.1:8000

For a server of your own, `wsgi` and `asgi` are the applications.
"""

import json
import logging
import os
import secrets
from contextlib import suppress

import chat
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.handlers.asgi import ASGIRequest
from django.core.management import call_command
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import path
from django.views import View
from django.views.decorators.http import require_safe

logging.basicConfig()  # Without DEBUG, Django would not print the error behind a 500.
settings.configure(
    ALLOWED_HOSTS=["127.0.0.1", "localhost"], ROOT_URLCONF=__name__, SECRET_KEY=secrets.token_hex()
)


@require_safe
def page(request):
    response = HttpResponse(chat.PAGE, headers=chat.PRIVATE)
    visitor = chat.welcome(request.COOKIES.get("visitor"))
    response.set_cookie("visitor", visitor, secure=request.is_secure(), **chat.COOKIE)
    return response


class ConversationView(View):
    def dispatch(self, request, **arguments):
        try:
            self.conversation = chat.Conversation(request.COOKIES.get("visitor"))
            return super().dispatch(request, **arguments)
        except chat.Refused as error:
            return JsonResponse({"error": str(error)}, status=error.status)


class Turns(ConversationView):
    def get(self, request):
        return JsonResponse({"turns": self.conversation.turns()}, headers=chat.PRIVATE)

    def post(self, request):
        body = None
        if request.content_type == "application/json":  # Another site's form cannot send this.
            with suppress(ValueError):
                body = json.loads(request.body)
        return JsonResponse({"id": self.conversation.ask(body)})


class Turn(ConversationView):
    def get(self, request, id):
        body = self.conversation.follow(id, request.headers.get("Last-Event-ID"))
        if body is None:
            return HttpResponse(status=204)  # This tells an EventSource not to try again.
        is_asgi = isinstance(request, ASGIRequest)
        return StreamingHttpResponse(aiter(body) if is_asgi else body, headers=body.headers)

    def delete(self, request, id):
        self.conversation.stop(id)
        return HttpResponse(status=204)


urlpatterns = [
    path("", page),
    path("turns", Turns.as_view()),
    path("turns/<id>", Turn.as_view()),
]
wsgi, asgi = get_wsgi_application(), get_asgi_application()

if __name__ == "__main__":
    call_command("runserver", os.environ.get("PORT", "8000"), use_reloader=False)
