"""The daemon's HTTP routes: /metrics, /healthz, /readyz, and those for review."""

import msgspec
from flask import Flask, Response, request
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from werkzeug.exceptions import HTTPException

from streamdet.config.endpoints import is_loopback
from streamdet.config.tables import Http
from streamdet.daemon.http.metrics import Metrics
from streamdet.daemon.http.review_routes import review_routes
from streamdet.daemon.status import Status

_PRIVATE = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    "Referrer-Policy": "same-origin",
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
        code, text = error.code or 500, str(error.description)
        if text == type(error).description:  # the framework's own
            text = error.name.lower() + "; try /, /metrics, /healthz or /readyz" * (code == 404)
        response = _text(code, text)
        if request.path.startswith("/api/"):
            body = msgspec.json.encode({"error": text})
            response = Response(body, code, mimetype="application/json")
        if code == 401:
            response.headers["WWW-Authenticate"] = 'Basic realm="streamdet", charset="UTF-8"'
        return response

    @app.after_request
    def keep_private(response: Response) -> Response:
        response.headers.update(_PRIVATE)
        return response

    if settings.page:
        app.register_blueprint(review_routes(settings.token, status, is_loopback(host)))
    return app


def _probe(wrong: list[str], status: Status) -> Response:
    return _text(503, "\n".join(wrong)) if wrong else _text(200, status.stage)


def _text(code: int, text: str) -> Response:
    return Response(f"{text}\n", code, mimetype="text/plain")
