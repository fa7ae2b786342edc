"""Every Python snippet in the README and docs runs, against a server in place of localhost:8000."""

import re

import pytest

import syncstream
import syncstream.testing
import syncstream.types
from syncstream.testing import Script

from .samples import SAMPLES
from .support import ROOT, A, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "CONTRIBUTING.md"]
SNIPPETS = {
    page: re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S) for page in PAGES
}

# A page's snippets share one namespace. This then calls the tests and the views that they define.
EXERCISE = """
for name, function in list(globals().items()):
    if name.startswith("test_"):
        function()
if "app" in globals():
    assert b"event: done" in app.test_client().post("/chat", json={"prompt": "hi"}).data
if "django_chat" in globals():
    import django.conf, django.test
    django.conf.settings.configure()
    assert b"event: done" in b"".join(django_chat(django.test.RequestFactory().post("/")))
print("ran")
"""


def respond(request):
    if "Last-Event-ID" in request.headers or request.path == "/changes?since=1":
        return Script(status=204)
    bodies = {
        "/events": b'retry: 1\nid: 1\ndata: {"n": 1}\n\n',
        "/changes?since=0": b'{"seq": 1}\n',
        "/records": b'{"type": "heartbeat"}\n{"type": "end"}\n',
        "/v1/chat/completions": SAMPLES["openai-chat"].whole,
        "/v1/messages": SAMPLES["anthropic"].whole,
    }
    return Script(bodies.get(request.path, A))


@pytest.mark.parametrize("page", [p for p in PAGES if SNIPPETS[p]], ids=lambda page: page.name)
def test_snippets_run(serve, page):
    code = "\n".join(SNIPPETS[page]).replace("http://localhost:8000", serve(handler=respond).url)
    assert python(code + EXERCISE, encoding="utf-8").endswith("ran")


def test_reference_names_everything_public():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    names = [*syncstream.__all__, *syncstream.testing.__all__, *syncstream.types.__all__, "show"]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))
    targets = re.findall(r"\]\(([^)#:]+)[)#]", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
