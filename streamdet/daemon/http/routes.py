"""The daemon's HTTP routes: /metrics, /healthz, /readyz and the live page."""

import threading
from collections.abc import Callable
from functools import cache

import msgspec
from flask import Blueprint, Flask, Response, request
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from werkzeug.exceptions import HTTPException

from streamdet.config.endpoints import is_loopback
from streamdet.config.tables import Http
from streamdet.daemon.http.access import has_token, names_loopback
from streamdet.daemon.http.metrics import Metrics
from streamdet.daemon.status import Status
lazy from streamdet.daemon.http.live_page import LivePage  # a daemon that nobody watches is spared

PAGE_THREADS = 4
_PRIVATE = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def create_app(settings: Http, status: Status, host: str) -> Flask:
    app, registry = Flask(__name__, static_folder=None), CollectorRegistry()
    registry.register(Metrics(status))
    ProcessCollector(registry=registry)

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(registry), mimetype="text/plain; version=0.0.4")

    @app.get("/healthz")
    def health() -> Response:
        return _probe(status.faults(), status)

    @app.get("/readyz")
    def readiness() -> Response:
        return _probe(status.problems(), status)

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        hint = "; try /, /metrics, /healthz or /readyz" if error.code == 404 else ""
        return _text(error.code or 500, error.name.lower() + hint)

    @app.after_request
    def keep_private(response: Response) -> Response:
        response.headers.update(_PRIVATE)
        return response

    if settings.page:
        app.register_blueprint(_page_routes(settings.token, status, is_loopback(host)))
    return app


def _page_routes(token: str | None, status: Status, on_loopback: bool) -> Blueprint:
    routes, page = Blueprint("page", __name__), cache(lambda: LivePage(status))
    free_threads = threading.Semaphore(PAGE_THREADS)

    @routes.before_request
    def guard() -> Response | None:
        if on_loopback and not names_loopback(request.headers.get("Host", "")):
            return _text(403, "ask for this page as localhost or 127.0.0.1")
        if token and not has_token(request.headers.get("Authorization", ""), token):
            response = _text(401, "give http.token as the password, with any user name")
            response.headers["WWW-Authenticate"] = 'Basic realm="streamdet", charset="UTF-8"'
            return response
        return None

    def unless_busy(make: Callable[[], str | bytes], kind: str) -> Response:
        if not free_threads.acquire(blocking=False):
            return _text(503, "the page is busy; try again")
        try:
            return Response(make(), mimetype=kind)
        finally:
            free_threads.release()

    @routes.get("/")
    def whole() -> Response:
        return unless_busy(page().html, "text/html")

    @routes.get("/parts")
    def parts() -> Response:
        asked = request.args.to_dict()
        return unless_busy(lambda: msgspec.json.encode(page().view(asked)), "application/json")

    return routes


def _probe(wrong: list[str], status: Status) -> Response:
    return _text(503, "\n".join(wrong)) if wrong else _text(200, status.stage)


def _text(code: int, text: str) -> Response:
    return Response(f"{text}\n", code, mimetype="text/plain")
