"""Retrying and falling back before the first token."""

import json
import logging
import threading
import urllib.request
from types import SimpleNamespace

import pytest
import requests

from syncstream import (
    CancelToken,
    FirstEventTimeout,
    HTTPStatusError,
    IdleTimeout,
    IncompleteStream,
    ProviderError,
    StreamCancelled,
    TotalTimeout,
    anthropic_stream,
    open_reply,
    open_stream,
    openai_chat_stream,
)
from syncstream.testing import Script, cut, pause, repeat, stall, wait_for

from .samples import SAMPLES
from .support import PATIENCE, PING, TICK, chunk, drain, in_thread, saw_disconnect, say, sse, takes

ROLE = sse(chunk({"role": "assistant"}))
STOP = sse(chunk(finish="stop"), "[DONE]")
GOOD = Script(ROLE, sse(say("a")), STOP)
THINKING = sse(chunk({"hidden": "1"}))


def sender(server, read=openai_chat_stream):
    return lambda: read(open_stream("POST", server.url))


def opened(*senders, **options):
    """Return what `open_reply` returns or raises, and the retries that it reported."""
    seen = []
    options = {"retry_delay": 0.001, "on_retry": lambda *why: seen.append(why), **options}
    try:
        return open_reply(*senders, **options), seen
    except Exception as error:
        return error, seen


def error_event(**error):
    return Script(ROLE, sse({"error": error}))


def refusal(status, body="", **headers):
    return Script(body, status=status, headers={k.replace("_", "-"): v for k, v in headers.items()})


@pytest.mark.parametrize(
    "failure",
    [
        *map(refusal, (408, 409, 425, 429, 500, 529)),
        refusal(429, '{"error": {"message": "You exceeded your current quota for this minute"}}'),
        Script(cut(), framing="raw"),
        Script(ROLE, cut()),
        Script(ROLE, sse("[DONE]")),
        error_event(type="overloaded_error"),
        error_event(code=502, message="Bad gateway"),
        error_event(message="Rate limit reached"),
        error_event(message="The server had an error"),
        Script(sse(chunk(finish="insufficient_system_resource"))),
    ],
)
def test_failure_that_may_pass_is_retried_and_the_reply_is_unread(serve, failure):
    reply, seen = opened(sender(serve(failure, GOOD)))
    assert (len(list(reply.iter_events())), reply.answer().text, len(seen)) == (4, "a", 1)


@pytest.mark.parametrize(
    "failure",
    [
        *map(refusal, (400, 401, 404)),
        refusal(503, x_should_retry="false"),
        refusal(429, '{"error": {"code": "insufficient_quota"}}'),
        refusal(429, retry_after="61"),
        refusal(429, retry_after_ms="31000"),
        error_event(type="invalid_request_error", message="the internal field is wrong"),
        error_event(type="BadRequestError", message="over the model's capacity"),
        error_event(message="Invalid timeout"),
        Script(SAMPLES["anthropic"].whole),
    ],
)
def test_any_other_moves_on_to_the_next_sender_and_gets_no_second_round(serve, failure):
    first, second = serve(failure), serve(refusal(503), Script(SAMPLES["anthropic"].whole))
    reply, seen = opened(sender(first), sender(second, anthropic_stream), total_timeout=30)
    assert (reply.answer().format, len(first.requests)) == ("anthropic", 1)
    assert [(attempt, delay > 0) for _, attempt, delay in seen] == [(1, False), (2, True)]


def test_waits_double_and_the_last_error_has_the_others_beneath_it(serve):
    server = serve(Script(ROLE, cut()), refusal(500), refusal(502), refusal(503))
    error, seen = opened(sender(server), max_retries=3, retry_delay=0.01)
    assert [1 <= round(why[2] / 0.01 / 2**n, 6) <= 1.25 for n, why in enumerate(seen)] == [True] * 3
    chain = []
    while error is not None:
        chain.append(getattr(error, "status_code", type(error)))
        error = error.__cause__ or error.__context__
    assert chain[:4] == [503, 502, 500, IncompleteStream]


def test_sender_is_not_called_before_its_retry_after_but_others_are(serve):
    slow, quick = serve(refusal(429, retry_after_ms="300"), GOOD), serve(refusal(500))
    with takes(0.3):
        reply, _ = opened(sender(slow), sender(quick), max_retries=1)
    assert (reply.answer().text, len(slow.requests), len(quick.requests)) == ("a", 2, 2)


def test_failure_after_the_first_delta_is_never_retried(serve):
    server = serve(ROLE, sse(say("a")), cut())
    reply, seen = opened(sender(server))
    assert (drain(reply.iter_text(), IncompleteStream)[0], seen) == (["a"], [])


def test_reply_that_is_whole_with_no_delta_is_returned(serve):
    assert opened(sender(serve(ROLE, STOP)))[0].answer().outcome == "stop"


@pytest.mark.parametrize("stalled", [Script(before=stall()), Script(ROLE, repeat(PING, TICK / 5))])
def test_first_event_timeout_bounds_each_attempt_from_its_request(serve, stalled):
    server = serve(stalled, GOOD)
    reply, seen = opened(sender(server), first_event_timeout=20 * TICK)
    assert (reply.answer().text, type(seen[0][0])) == ("a", FirstEventTimeout)
    assert saw_disconnect(server)


def test_wait_for_the_headers_is_part_of_it(serve):
    server = serve(pause(12 * TICK), sse(say("a")), before=pause(12 * TICK))
    error, _ = opened(sender(server), first_event_timeout=20 * TICK, max_retries=0)
    assert type(error) is FirstEventTimeout


def test_after_progress_the_idle_limit_applies(serve):
    server = serve(THINKING, pause(25 * TICK), sse(say("a")), stall())
    reply, seen = opened(sender(server), first_event_timeout=20 * TICK, idle_timeout=40 * TICK)
    assert (seen, reply.time_to_first_token > 25 * TICK) == ([], True)
    assert drain(reply.iter_text(), IdleTimeout)[0] == ["a"]


PLACES = {
    "headers": Script(before=stall()),
    "error body": Script(stall(), status=503),
    "first event": Script(ROLE, stall()),
    "wait": refusal(503),
    "rest": Script(sse(say("a")), stall()),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("error", [TotalTimeout, StreamCancelled])
def test_total_and_cancel_cover_everything(serve, place, error):
    server, token = serve(PLACES[place]), CancelToken()
    options = {"cancel": token} if error is StreamCancelled else {"total_timeout": 10 * TICK}
    reading = in_thread(lambda: open_reply(sender(server), retry_delay=60, **options).result())
    server.wait_for_request(0, PATIENCE)
    token.cancel()
    assert type(reading.exception(PATIENCE)) is error
    assert (saw_disconnect(server), len(server.requests)) == (True, 1)


def test_nothing_is_sent_after_a_cancel(serve):
    server, token = serve(refusal(503)), CancelToken()
    error, _ = opened(
        sender(server), sender(server), cancel=token, on_retry=lambda *_: token.cancel()
    )
    assert (type(error), type(opened(sender(server), cancel=token)[0])) == (StreamCancelled,) * 2
    assert len(server.requests) == 1


@pytest.mark.parametrize("stalled", [Script(before=stall()), Script(ROLE, stall())])
def test_hedge_starts_the_next_sender_and_closes_the_loser(serve, stalled):
    slow = serve(stalled)
    with takes(4 * TICK):
        reply, seen = opened(sender(slow), sender(serve(GOOD)), hedge_after=4 * TICK)
    assert (reply.answer().text, seen, saw_disconnect(slow)) == ("a", [], True)


def test_hedge_waits_while_an_attempt_makes_progress(serve):
    thoughts = [(sse(chunk({"hidden": str(n)})), pause(TICK)) for n in range(1, 26)]
    backup = serve(GOOD)
    first = sender(serve(thoughts, sse(say("b")), STOP))
    assert opened(first, sender(backup), hedge_after=20 * TICK)[0].answer().text == "b"
    assert backup.requests == []


def test_first_sender_may_still_win_after_its_hedge_has_failed(serve):
    failed = threading.Event()

    def hedge():
        failed.set()
        raise KeyError

    first = sender(serve(wait_for(failed), pause(TICK), sse(say("b")), STOP))
    assert opened(first, hedge, hedge_after=TICK)[0].answer().text == "b"


def test_should_retry_replaces_the_judgement(serve):
    assert opened(sender(serve(refusal(401), GOOD)), should_retry=lambda *_: True)[0].result()
    error, _ = opened(sender(serve(refusal(503), GOOD)), should_retry=lambda *_: False)
    assert type(error) is HTTPStatusError


def sdk_error(name="APIError", cause=None, **fields):
    error = type(name, (Exception,), fields)()
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "retried"),
    [
        (sdk_error(status_code=429, response=SimpleNamespace(headers={})), True),
        (sdk_error(status_code=400, body={"message": "overloaded"}), False),
        (sdk_error(status_code=200, body={"error": {"type": "overloaded_error"}}), True),
        (sdk_error(body={"type": "server_error"}), True),
        (sdk_error(body={"type": "invalid_request_error"}), False),
        (sdk_error(code=503, details={}), True),
        (sdk_error(response={"Error": {"Code": "throttlingException"}}), True),
        (sdk_error(response={"ResponseMetadata": {"HTTPStatusCode": 403}}), False),
        (sdk_error("APIConnectionError"), True),
        (sdk_error("Wrapped", cause=ConnectionResetError()), True),
        (requests.exceptions.InvalidURL(), False),
        (KeyError(), False),
    ],
)
def test_errors_of_sdks_are_judged_the_same_way(error, retried):
    def send():
        raise error

    raised, seen = opened(send)
    assert (raised, len(seen)) == (error, 2 * retried)


def test_provider_error_says_whether_it_is_retryable():
    assert ProviderError("", payload={"status": "RESOURCE_EXHAUSTED"}).retryable
    assert not ProviderError("", payload=json.loads('{"code": 400}')).retryable
    assert not ProviderError("").retryable


def test_other_options_pass_to_each_reply(serve):
    server = serve(sse(say("<think>a"), "[DONE]"))
    assert opened(sender(server), require_finish=False, think_tags=False)[0].answer().text[0] == "<"


def test_mistakes_are_named(serve):
    send = sender(serve(GOOD))
    assert "two senders" in str(opened(send, hedge_after=1)[0])
    assert "max_retries" in str(opened(send, max_retries=-1)[0])
    assert "lambda" in str(opened(openai_chat_stream(b""))[0])
    assert "must return a Reply" in str(opened(lambda: open_stream("GET", serve().url))[0])


def test_sender_that_is_passed_twice_keeps_one_retry_after(serve):
    send = sender(serve(refusal(429, retry_after_ms="200"), GOOD))
    with takes(0.2):
        assert opened(send, send, hedge_after=PATIENCE)[0].answer().text == "a"
    send = sender(serve(refusal(429, retry_after="61"), GOOD))
    assert type(opened(send, send)[0]) is HTTPStatusError


def test_earlier_errors_stay_chained_while_the_caller_handles_another(serve):
    try:
        raise KeyError
    except KeyError:
        error, _ = opened(sender(serve(refusal(500), refusal(400))))
    assert (error.status_code, error.__context__.status_code) == (400, 500)


def test_reply_that_its_sender_has_closed_is_a_failure(serve):
    server = serve(ROLE, stall())

    def send():
        with sender(server)() as reply:
            return reply

    error, _ = opened(send, max_retries=0)
    assert (type(error), "was closed" in str(error)) == (IncompleteStream, True)


def test_cancel_stops_a_request_while_a_callback_is_running(serve):
    slow, token, stopped = serve(Script(before=stall())), CancelToken(), []

    def on_retry(*_):
        slow.wait_for_request(0, PATIENCE)
        token.cancel()
        stopped.append(saw_disconnect(slow))

    def failing():
        raise ConnectionResetError

    # However slowly the first hedge fails, there is another to be told about.
    error, _ = opened(
        sender(slow), *[failing] * 200, hedge_after=TICK, cancel=token, on_retry=on_retry
    )
    assert (type(error), stopped) == (StreamCancelled, [True])


@pytest.mark.parametrize("place", ["headers", "first event"])
def test_open_reply_inside_a_sender_ends_when_that_is_abandoned(serve, place):
    server = serve(PLACES[place])
    error, _ = opened(lambda: open_reply(sender(server)), total_timeout=10 * TICK)
    assert (type(error), saw_disconnect(server)) == (TotalTimeout, True)


def test_ctrl_c_while_an_attempt_starts_closes_it(serve, monkeypatch):
    server, start = serve(ROLE, stall()), threading.Thread.start

    def interrupted(thread):
        start(thread)
        if thread.name == "syncstream-sender":
            server.wait_for_request(0, PATIENCE)
            raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt):
        open_reply(sender(server))
    assert saw_disconnect(server)


NO_QUOTA = '{"error": {"code": "insufficient_quota"}}'


def checked(response):
    response.raise_for_status()
    return response


def with_an_error_of_its_own(url):
    try:
        return checked(open_stream("POST", url))
    except requests.HTTPError as error:
        raise RuntimeError("the model refused") from error


def with_httpx(url, *, stream):
    client = pytest.importorskip("httpx").Client(trust_env=False)
    return checked(client.send(client.build_request("POST", url), stream=stream)).iter_bytes()


CHECKING = {
    "open_stream": lambda url: checked(open_stream("POST", url)),
    "requests": lambda url: checked(requests.post(url, stream=True)),
    "requests, unstreamed": lambda url: checked(requests.post(url)),
    "wrapped": with_an_error_of_its_own,
    "urllib": urllib.request.urlopen,
    "httpx": lambda url: with_httpx(url, stream=True),
    "httpx, unstreamed": lambda url: with_httpx(url, stream=False),
}


@pytest.mark.parametrize("client", CHECKING)
def test_sender_that_checks_the_status_itself_is_still_judged_by_the_body(serve, client):
    if "httpx" in client:
        pytest.importorskip("httpx")
    closing = {"Connection": "close"}
    server = serve(refusal(429, "slow down", **closing), refusal(429, NO_QUOTA, **closing), GOOD)
    error, seen = opened(lambda: openai_chat_stream(CHECKING[client](server.url)))
    assert (len(server.requests), len(seen)) == (2, 1)
    refused = error.__cause__ if client == "wrapped" else error
    assert refused.body == NO_QUOTA
    if client != "urllib":
        assert refused.response.json() == json.loads(NO_QUOTA)


def test_body_that_a_senders_own_check_left_unread_cannot_hold_up_the_retry(serve):
    server = serve(Script("busy", stall(), status=503), GOOD)
    reply, _ = opened(lambda: openai_chat_stream(CHECKING["open_stream"](server.url)))
    assert (reply.answer().text, saw_disconnect(server)) == ("a", True)


def test_refusal_that_the_sender_has_closed_is_judged_by_its_status(serve):
    def send():
        with open_stream("POST", server.url) as response:
            response.raise_for_status()

    server = serve(refusal(429, NO_QUOTA))
    error, seen = opened(send)
    assert (type(error), len(seen)) == (requests.HTTPError, 2)


def raising(error):
    def send():
        raise error

    return send


def test_log_names_the_sender_that_failed_and_has_a_traceback_only_for_a_bug(serve, caplog):
    key = "".join(["sec", "ret"])  # A traceback shows lines of source.
    busy = serve(refusal(503))
    senders = [
        lambda: requests.get(busy.url, params={"key": key}, timeout=PATIENCE).raise_for_status(),
        raising(KeyError(f"{busy.url}?key={key}")),
        lambda: urllib.request.urlopen(
            urllib.request.Request(busy.url, headers={"Authorization": f"{key}\n"})
        ),
        sender(serve(error_event(message=key))),
    ]
    assert open_reply(*senders, sender(serve(GOOD))).answer().text == "a"
    status, bug, header, provider = caplog.messages
    assert (
        status == "sender 1 of open_reply failed with HTTP 503; trying sender 2 in 0 s (attempt 1)"
    )
    assert bug.startswith("sender 2 of open_reply failed with KeyError")
    assert "in send\n    raise error\nKeyError" in bug
    assert "HTTPError" not in bug
    assert "\n" not in header + provider
    assert key not in caplog.text


def test_bug_in_a_hedge_is_logged_though_no_sender_is_left_to_start(serve, caplog, monkeypatch):
    logged = threading.Event()
    monkeypatch.setattr(logging.getLogger("syncstream"), "filters", [lambda _: not logged.set()])
    slow = sender(serve(Script(ROLE, wait_for(logged), sse(say("a")), STOP)))
    reply = open_reply(slow, raising(NameError("nope")), hedge_after=TICK, total_timeout=PATIENCE)
    assert reply.answer().text == "a"
    assert "sender 2 of open_reply failed with NameError; waiting" in caplog.text
    assert "NameError: nope" in caplog.text
