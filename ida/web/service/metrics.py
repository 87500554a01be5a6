"""What the service counts, for Prometheus."""

import time
from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ida.data.wording import printable

_ROUTES = {"/predict", "/feedback", "/health", "/metrics"}
"""Any other path counts as one route, so that no caller can add series at will."""
_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self, waiting: Callable[[], float]) -> None:
        registry = self._registry = CollectorRegistry()
        self.requests = Counter("ida_requests", "Requests.", ["route", "status"], registry=registry)
        self.seconds = Histogram(
            "ida_request_seconds", "Time to answer.", ["route"], registry=registry, buckets=_SECONDS
        )
        self._labels = Counter(
            "ida_predictions", "Images labelled.", ["model_version", "label"], registry=registry
        )
        self._deferrals = Counter(
            "ida_deferrals", "Images left to a person.", ["model_version"], registry=registry
        )
        self._model = Gauge(
            "ida_model_info", "The model in use.", ["model_version"], registry=registry
        )
        Gauge("ida_waiting_images", "Images in the queue.", registry=registry).set_function(waiting)

    def count(self, version: str, labels: Iterable[str | None]) -> None:
        for label in labels:
            if label is None:
                self._deferrals.labels(version).inc()
            else:
                self._labels.labels(version, printable(label)).inc()

    def text(self, version: str) -> bytes:
        self._model.clear()
        self._model.labels(version).set(1)
        self._deferrals.labels(version)
        return generate_latest(self._registry)


class Timed:
    """Middleware."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self.app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        route = scope["path"] if scope["path"] in _ROUTES else "other"
        started = time.perf_counter()

        def count(status: int) -> None:
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - started)

        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                count(message["status"])
            await send(message)

        try:
            await self.app(scope, receive, counting)
        except Exception:
            count(500)
            raise
