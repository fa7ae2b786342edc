"""With niquests installed, requests speaks HTTP/2, where many responses share one socket."""

import threading

import pytest
import trustme

from syncstream import IdleTimeout, open_stream, sse_stream
from syncstream.testing import repeat, wait_for

from .real.programs import free_port, nginx
from .support import PATIENCE, TICK, URLLIB3_FUTURE, A, B, data, drain, in_thread, saw_disconnect

pytestmark = pytest.mark.skipif(not URLLIB3_FUTURE, reason="urllib3 itself has no HTTP/2")


@pytest.fixture
def site(serve, tmp_path):
    """A server behind an HTTP/2 proxy, what makes it go on, and the arguments that reach it."""
    go_on, authority, port = threading.Event(), trustme.CA(), free_port()
    server = serve(A, wait_for(go_on), repeat(B, TICK))
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "site.pem"
    )
    settings = f"""
        listen 127.0.0.1:{port} ssl http2; ssl_certificate site.pem; ssl_certificate_key site.pem;
        location / {{ proxy_pass {server.url}; proxy_buffering off; }}
    """
    with nginx(tmp_path, settings):
        yield server, go_on, {"url": f"https://127.0.0.1:{port}", "verify": f"{tmp_path}/ca.pem"}


def time_out(response):
    with response:
        stream = sse_stream(response, first_event_timeout=PATIENCE, idle_timeout=2 * TICK)
        return data(drain(stream, IdleTimeout)[0])


def test_open_stream_keeps_to_a_connection_that_it_can_shut_down(site):
    server, _, arguments = site
    assert time_out(open_stream("GET", **arguments)) == ["a"]
    assert saw_disconnect(server)


def test_timeout_frees_the_caller_and_spares_the_shared_connection(site, session):
    server, go_on, arguments = site
    first, second = (open_stream("GET", session=session, **arguments) for _ in range(2))
    assert first.raw.version == 20
    assert in_thread(time_out, first).result(PATIENCE) == ["a"]
    go_on.set()
    with sse_stream(second) as stream:
        assert [next(stream).data for _ in range(3)] == ["a", "b", "b"]
        assert saw_disconnect(server)
