"""The routes of the live page and the API, and their guards."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

import msgspec
from flask import Blueprint, Response, request
from werkzeug.exceptions import BadRequest, Forbidden, NotFound, ServiceUnavailable, Unauthorized

from streamdet.core.errors import ConfigError, StreamdetError
from streamdet.core.masking import mask_unparsed
from streamdet.daemon.http.access import has_token, is_same_origin, names_loopback
from streamdet.daemon.http.query import keys_in
from streamdet.daemon.status import Status

# A daemon that nobody watches is spared these.
lazy from streamdet.daemon.http import api
lazy from streamdet.daemon.http.pages import Pages
lazy from streamdet.daemon.http.review import Review

THREADS = 8


def review_routes(token: str | None, status: Status, on_loopback: bool) -> Blueprint:
    routes, pages = Blueprint("review", __name__), cache(lambda: Pages(status))
    free_threads = threading.Semaphore(THREADS)

    @routes.before_request
    def guard() -> None:
        if on_loopback and not names_loopback(request.headers.get("Host", "")):
            raise Forbidden("ask for this page as localhost or 127.0.0.1")
        if request.method == "POST" and not is_same_origin(request.headers):
            raise Forbidden("a page from another origin cannot post here")
        if token and not has_token(request.headers.get("Authorization", ""), token):
            raise Unauthorized("give http.token as the password, with any user name")

    @contextmanager
    def review() -> Iterator[Review]:
        if not free_threads.acquire(blocking=False):
            raise ServiceUnavailable("too many requests are under way; try again")
        try:
            with Review([partition.engine for partition in status.partitions]) as opened:
                yield opened
        except ConfigError as error:
            raise BadRequest(str(error)) from None
        except StreamdetError as error:
            raise ServiceUnavailable(str(error)) from None
        finally:
            free_threads.release()

    def view(make: Callable[[Review, Mapping[str, str]], str | None]) -> Response:
        with review() as opened:
            for name in ("entity", "record_id", "id", "also"):
                if _may_be_a_card(text := request.args.get(name, "")):
                    return _see(pages().address_for(opened, text.strip()))
            html = make(opened, request.args)
        return Response(html or pages().unfound(), 200 if html else 404, mimetype="text/html")

    @routes.get("/")
    def queue() -> Response:
        return view(pages().queue)

    @routes.get("/record")
    def record() -> Response:
        return view(pages().record)

    @routes.get("/entity")
    def entity() -> Response:
        return view(pages().entity)

    @routes.post("/search")
    def search() -> Response:
        with review() as opened:
            text = request.form.get("text", "").strip()
            return _see(pages().address_for(opened, text) if text else "./")

    @routes.get("/parts")
    def parts() -> Response:
        with review() as opened:
            return _json(pages().parts(opened, request.args))

    @routes.get("/parts/health")
    def health() -> Response:
        return _json(pages().health())

    @routes.get("/api/alerts")
    def alerts() -> Response:
        with review() as opened:
            _refuse_while_starting(status)
            return _json(api.alerts(opened, request.args))

    @routes.post("/api/labels")
    def labels() -> Response:
        if not status.partitions.config.labels:
            raise NotFound("verdicts need [labels] in the config")
        with review() as opened:
            _refuse_while_starting(status)
            return _json(api.label(opened, status, request.get_data()))

    return routes


def _refuse_while_starting(status: Status) -> None:
    if status.silent_seconds is None:
        raise ServiceUnavailable("the daemon is starting; try again")


def _may_be_a_card(text: str) -> bool:
    data = text.encode()[:200]
    return not keys_in(text) and mask_unparsed(data, len(data)) != data


def _see(address: str) -> Response:
    return Response(status=303, headers={"Location": address})


def _json(value: object) -> Response:
    return Response(msgspec.json.encode(value), mimetype="application/json")
