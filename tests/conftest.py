import gc
import os
import signal
import ssl
from contextlib import ExitStack

import pytest
import requests
import trustme

from syncstream.testing import Script, ScriptedServer

from .proxy import connect_proxy
from .samples import SAMPLES
from .support import URLLIB3_FUTURE


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and many tests press Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # With this set, each of the many programs that the tests start would compile the package again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Thousands of collected tests would otherwise be searched for garbage again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    for name in os.environ:
        if name.startswith("PI_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def serve():
    """Start a server for these scripts or, as a shorthand, for one script with these steps."""
    with ExitStack() as stack:

        def start(*steps, tls=None, handler=None, **script):
            if handler is not None:
                steps = [handler]
            elif not (steps and isinstance(steps[0], Script)):
                steps = [Script(*steps, **script)]
            return stack.enter_context(ScriptedServer(*steps, tls=tls))

        yield start


@pytest.fixture
def no_collections():
    """For what must be freed as soon as its last reference goes."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def session():
    with requests.Session() as session:
        yield session


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A server's TLS context, and the file that makes a client trust it."""
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    path = tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(path)
    return context, str(path)


@pytest.fixture(params=["plain", "tls", "connect", "tls-in-tls", "pyopenssl"])
def transport(request, certificate):
    """A server's TLS context, and the arguments with which requests reaches that server."""
    context, trust = certificate
    if request.param == "plain":
        yield None, {}
    elif request.param == "tls":
        yield context, {"verify": trust}
    elif request.param == "pyopenssl":
        if URLLIB3_FUTURE:
            pytest.skip("urllib3-future cannot use pyOpenSSL")
        from urllib3.contrib import pyopenssl

        pyopenssl.inject_into_urllib3()
        yield context, {"verify": trust}
        pyopenssl.extract_from_urllib3()
    else:
        with connect_proxy(context if request.param == "tls-in-tls" else None) as url:
            yield context, {"verify": trust, "proxies": {"https": url}}


@pytest.fixture(params=["chunked", "sized", "close"])
def framing(request):
    """A script's arguments for a body that has more to come."""
    headers = {"Content-Length": "1000000000"} if request.param == "sized" else {}
    return {"framing": request.param, "headers": headers}


@pytest.fixture(params=SAMPLES)
def sample(request):
    return SAMPLES[request.param]
