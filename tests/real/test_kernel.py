"""The example notebook in a real Jupyter kernel."""

import json

import pytest

from syncstream.testing import chat_script, stall

from ..support import ROOT, saw_disconnect

pytestmark = [pytest.mark.real, pytest.mark.filterwarnings("ignore")]

NOTEBOOK = json.loads((ROOT / "examples" / "live_answer.ipynb").read_bytes())
SETUP, SHOW, AFTER = ("".join(c["source"]) for c in NOTEBOOK["cells"] if c["cell_type"] == "code")


@pytest.fixture
def start_kernel(monkeypatch, tmp_path):
    pytest.importorskip("ipykernel")
    manager_module = pytest.importorskip("jupyter_client.manager")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    started = []

    def start():
        manager, client = manager_module.start_new_kernel()
        started.append((manager, client))

        def run(code, interrupt_at=None):
            """Return the cell's status, and each thing that it showed."""
            shown = []

            def on_output(message):
                if bundle := message["content"].get("data"):
                    assert list(bundle) == ["text/plain"]
                    shown.append(bundle["text/plain"])
                    if shown[-1] == interrupt_at:
                        manager.interrupt_kernel()

            content = client.execute_interactive(code, output_hook=on_output, timeout=60)["content"]
            return content.get("ename", content["status"]), shown

        return run

    yield start
    for manager, client in started:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_notebook_runs_and_shows_the_answer_growing(start_kernel):
    run = start_kernel()
    assert run(SETUP) == ("ok", [])
    status, shown = run(SHOW)
    assert (status, len(shown) > 3, shown[-1].count("Interrupt")) == ("ok", True, 6)
    assert run(AFTER)[1][0].startswith("('stop',")


def test_interrupt_closes_the_connection_and_keeps_the_partial_answer(
    start_kernel, serve, monkeypatch
):
    server = serve(chat_script("<b>half</b> an", then=stall()))
    monkeypatch.setenv("CHAT_URL", server.url)
    run = start_kernel()
    run(SETUP)
    status, shown = run(SHOW, interrupt_at="<b>half</b> an")
    assert (status, shown[-1]) == ("KeyboardInterrupt", "<b>half</b> an")
    assert saw_disconnect(server)
    assert run(AFTER) == ("ok", ["(None, '<b>half</b> an')"])
