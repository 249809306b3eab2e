"""The middleware's rules, around bare apps. `tests/hosts` has real servers and frameworks."""

import gc
import io
import itertools
import math
import zlib
from wsgiref.util import FileWrapper, setup_testing_defaults
from wsgiref.validate import validator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents_sdk import Watchdog, asgi, current_session, wsgi
from agents_sdk._hosts.web.bodies import INFLATED_BYTES_MAX, Body
from support.waiting import wait_for

EVENTS = [(b"Content-Type", b"text/event-stream; charset=utf-8")]
GZIP = [(b"content-encoding", b"gzip")]


@pytest.fixture(scope="module")
def wd(shared_redis, tmp_path_factory):
    store, namespace = f"sqlite:///{tmp_path_factory.mktemp('web')}/stages.db", "middleware"
    with Watchdog(shared_redis.url, namespace=namespace, service="web", checkpoints=store) as wd:
        yield wd


def environ_of(path="/", **more):
    environ = {"PATH_INFO": path, "SCRIPT_NAME": "", "QUERY_STRING": "", **more}
    setup_testing_defaults(environ)
    return environ


@pytest.fixture(params=["asgi", "wsgi"])
def ask(request, wd):
    """Makes one request, and returns what `look(session)` gave in it."""

    async def ask_once(look, path="/", header=None, method="GET", **options):
        seen = []

        async def asgi_app(scope, receive, send):
            seen.append(look(current_session()))

        def wsgi_app(environ, start_response):
            seen.append(look(current_session()))
            return []

        if request.param == "asgi":
            headers = [(b"x-request-id", header)] if header is not None else []
            scope = {"type": "http", "method": method, "path": path, "headers": headers}
            await asgi.WatchdogMiddleware(asgi_app, wd, **options)(scope, None, None)
        else:
            environ = environ_of(path.encode().decode("latin-1"), REQUEST_METHOD=method)
            if header is not None:
                environ["HTTP_X_REQUEST_ID"] = header.decode("latin-1")
            wsgi.WatchdogMiddleware(wsgi_app, wd, **options)(environ, None)
        return seen[0]

    return ask_once


def id_of(session):
    return session.id


@pytest.mark.parametrize("header", [b"", b"x" * 257, b"a b", b"\x1b[2J", b"\xff\xfe", b"a\nb"])
async def test_a_request_id_that_is_not_plain_is_replaced(ask, header):
    assert len(bytes.fromhex(await ask(id_of, header=header))) == 8


async def test_a_client_cannot_reach_stored_stages_through_its_request_id(ask, wd):
    numbers = itertools.count()
    wd.checkpoints.forget("order-7")

    def charge(session):
        return session.id, session.once("charge", lambda: next(numbers))

    with wd.session("order-7") as session:
        assert charge(session) == ("order-7", 0)
    assert await ask(charge, header=b"order-7") == ("order-7", 1)
    assert await ask(charge, header=b"order-7") == ("order-7", 2)
    assert await ask(charge, header=b"other", id=lambda _: "order-7") == ("order-7", 0)


async def test_an_id_function_cannot_fail_a_request(ask, caplog):
    assert await ask(id_of, id=lambda _: 7) == "7"
    assert await ask(id_of, id=lambda _: b"raw") == "raw"
    assert await ask(id_of, id=lambda _: None)
    assert await ask(id_of, header=b"sent", id=None) != "sent"
    odd = ["x" * 999 + "a", "x" * 999 + "b", "\ud800", "\ud801"]
    ids = {await ask(id_of, id=lambda _, text=text: text) for text in odd}
    assert len(ids) == 4 and all(len(each.encode()) <= 256 for each in ids)
    assert "id function failed" not in caplog.text
    assert await ask(id_of, id=lambda request: request["missing"])
    assert "id function failed" in caplog.text


async def test_without_a_framework_the_route_is_the_path_cut_to_size(ask):
    def labels(session):
        return dict(session._run.options.labels)

    assert await ask(labels, "/thé") == {"route": "/thé", "method": "GET"}
    found = await ask(labels, "/" + "é" * 9000, method="SECRET", labels={"team": "a"})
    assert len(found.pop("route").encode()) <= 256
    assert found == {"method": "OTHER", "team": "a"}


@pytest.mark.parametrize(
    ("path", "idle"),
    [
        ("/chats/7", 1), ("/chats/mine", 2), ("/chats/7/8", 60), ("/chats/", 60),
        ("/files/a/b", 3), ("/users/7.json", 4), ("/users/7xjson", 60), ("/polls", math.inf),
        ("/health", None), ("/healthy", 60), ("/static/a/b\n", None), ("/static/slow", 5),
    ],
)  # fmt: skip
async def test_limits_and_exclusions_go_by_route(ask, path, idle):
    routes = {"/chats/{id}": 1, "/chats/mine": {"idle": 2}, "/files/<path:name>": 3}
    routes |= {"/users/<int:id>.json": 4, "/polls": math.inf, "/static/slow": 5}
    options = {"idle": 60, "routes": routes, "exclude": ["/health", "/static/*"]}
    assert await ask(lambda s: s.id and s._run.options.idle, path, **options) == idle


async def test_a_request_made_inside_a_session_is_its_child(ask, wd):
    with wd.session("caller"):
        assert await ask(lambda session: session._run.parent.options.id) == "caller"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"idle": 0}, "idle=0"),
        ({"idel": 60}, "idel"),
        ({"parent": False}, "parent="),
        ({"id": "X Request"}, "name of a header"),
        ({"id": 7}, "cannot be called"),
        ({"background": -1}, "background=-1"),
        ({"routes": ["/a"]}, "not a mapping"),
        ({"routes": {"/a": "60"}}, r"routes\['/a'\]"),
        ({"routes": {"/a": {"timeout": 0}}}, "timeout=0"),
        ({"exclude": ["health"]}, "slash"),
        ({"exclude": [7]}, "not text"),
        ({"exclude": [f"/{n}" for n in range(1001)]}, "at most 1000"),
        ({"labels": {str(n): "" for n in range(31)}}, "at most 32"),
        ({"watchdog": None}, "not a Watchdog"),
    ],
)
def test_bad_arguments_are_refused_before_any_request(wd, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        asgi.WatchdogMiddleware(None, **{"watchdog": wd, **options})


def test_watch_jobs_refuses_what_it_cannot_watch(wd):
    with pytest.raises(TypeError, match="no job queue"):
        wd.watch_jobs()
    with pytest.raises(ValueError, match="'huey' is not a job queue"):
        wd.watch_jobs("huey")
    with pytest.raises(ValueError, match=r"jobs\['report'\]=0"):
        wd.watch_jobs("celery", jobs={"report": 0})


def test_a_wsgi_response_keeps_to_the_standard_and_its_session_ends_with_it(wd):
    def echo(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/plain")])(b"written ")
        yield from environ["wsgi.input"]

    def respond():
        environ = environ_of(CONTENT_LENGTH="4", **{"wsgi.input": io.BytesIO(b"a\nb\n")})
        app = validator(wsgi.WatchdogMiddleware(validator(echo), wd))
        return app(environ, lambda *_: sent.append)

    sent = []
    body = respond()
    sent += body
    assert (sent, wd.health().sessions) == ([b"written ", b"a\n", b"b\n"], 1)
    assert current_session().id is None
    body.close()
    assert wd.health().sessions == 0
    respond().close()
    assert wd.health().sessions == 0


def test_a_wsgi_response_that_is_never_closed_leaves_no_session(wd):
    app = wsgi.WatchdogMiddleware(lambda *_: iter([b"a", b"b"]), wd)
    assert next(app(environ_of(), None)) == b"a"
    gc.collect()
    assert wd.health().sessions == 0


@pytest.mark.parametrize("error", [StopIteration, GeneratorExit, SystemExit, OSError])
def test_a_wsgi_server_gets_the_error_that_the_app_raised(wd, error):
    def app(environ, start_response):
        raise error

    with pytest.raises(error):
        wsgi.WatchdogMiddleware(app, wd)(environ_of(), None)
    assert wd.health().sessions == 0


def test_a_list_or_a_file_reaches_the_wsgi_server_as_it_is(wd):
    with open(__file__, "rb") as file:
        for body in ([b"a"], FileWrapper(file)):
            app = wsgi.WatchdogMiddleware(lambda *_, body=body: body, wd)
            assert app(environ_of(**{"wsgi.file_wrapper": FileWrapper}), None) is body
    assert wd.health().sessions == 0


def test_a_wsgi_server_that_holds_a_chunk_is_waited_for_and_then_told_of_an_abort(stack):
    closed = []

    def app(environ, start_response):
        try:
            yield from itertools.repeat(b"a")
        finally:
            closed.append(True)

    watched = wsgi.WatchdogMiddleware(app, stack.watchdog(abort_grace=1), idle=0.2)
    body = watched(environ_of(HTTP_X_REQUEST_ID="held"), None)
    next(body)
    wait_for(stack.live_sessions)
    stack.watched_for(0.6)
    assert stack.alerts.events == []
    stack.cli("abort", "held")
    wait_for(lambda: closed)
    with pytest.raises(Exception, match="aborted for operator"):
        next(body)
    body.close()


LINES = st.lists(st.sampled_from([b": ping", b":", b"", b"data: a:b", b"id", b"event: e"]))


@given(LINES, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 9))
def test_only_the_fields_of_an_event_stream_are_progress_however_it_is_cut(lines, end, size):
    text = b"".join(line + end for line in lines)
    in_field = [
        is_field
        for line in lines
        for is_field in [not line.startswith(b":")] * len(line) + [False] * len(end)
    ]
    body = Body(EVENTS)
    for at in range(0, len(text), size):
        # The byte that ends a field's line counts with it.
        assert body.is_progress(text[at : at + size]) == any(in_field[max(at - 1, 0) : at + size])


@pytest.mark.parametrize(
    ("headers", "chunk", "is_progress"),
    [
        ([], b"", False),
        ([], b": ping\n\n", False),
        ([], b": a token", True),
        ([], b" ", True),
        (EVENTS, memoryview(b": ping"), False),
        (GZIP, b"", True),
        (EVENTS + GZIP, b"not gzip", True),
        ([*EVENTS, (b"content-encoding", b"br")], b": ping\n\n", True),
    ],
)
def test_what_cannot_be_told_from_progress_counts_as_it(headers, chunk, is_progress):
    assert Body(headers).is_progress(chunk) == is_progress


def test_a_huge_compressed_chunk_is_not_inflated_whole():
    body = Body(EVENTS + GZIP)
    assert body.is_progress(zlib.compress(b":" * 2 * INFLATED_BYTES_MAX + b"\ndata: a\n\n"))
