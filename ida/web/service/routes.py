"""The service's routes. Their docstrings and models are its OpenAPI description."""

import asyncio
import threading
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from hashlib import sha256
from importlib import metadata
from typing import Annotated, Any

from fastapi import FastAPI, File, Query, Request, UploadFile
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, Response
from jinja2 import Environment, PackageLoader
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from ida.actions.feedback import take_feedback
from ida.console import log
from ida.data.wording import quoted
from ida.errors import DataError, IdaError, is_disk_full
from ida.files import is_writable
from ida.models.model import Scores
from ida.project.inbox import Inbox
from ida.project.project import Project
from ida.tracking import uploads
from ida.web.service import limits
from ida.web.service.batching import Batcher
from ida.web.service.current import Current
from ida.web.service.limits import Refusal, WholeBodies
from ida.web.service.metrics import Metrics, Timed


class Prediction(BaseModel):
    id: str = Field(description="The SHA-256 of the file. Send it to /feedback with a correction.")
    label: str | None = Field(description="A class, 'unknown', or null where the model defers.")
    confidence: float = Field(description="The probability of the best guess.")
    guesses: list[str] = Field(description="The three likeliest classes, the best first.")
    model_version: str = Field(description="The version that answered.")


class Predictions(BaseModel):
    predictions: list[Prediction] = Field(description="One for each image, in the order sent.")


class Feedback(BaseModel):
    id: str = Field(description="From the answer of /predict.")
    label: str = Field(
        max_length=1000, description="A class, 'unknown' for none of them, or a new class."
    )


class Correction(Feedback):
    labeller: str | None = Field(None, description="Who says so. Unless set, it is 'feedback'.")


class Health(BaseModel):
    model_version: str = Field(description="The version that answers now.")
    classes: list[str] = Field(description="Its classes.")
    max_error: float | None = Field(description="The error that is proven, in percent, or null.")
    unknown: bool = Field(description="Whether it labels unfamiliar images 'unknown'.")
    feedback: bool = Field(description="Whether the service has a project, and takes /feedback.")
    waiting: int = Field(description="Images in the queue.")
    images: int = Field(description="Images scored since the start.")
    batches: int = Field(description="The batches that they were scored in.")


class Problem(BaseModel):
    detail: str = Field(description="The cause, and what to do.")


_REFUSALS = {
    400: "The request is malformed, or an image or a label cannot be used.",
    408: f"The request took over {limits.SECONDS_TO_SEND:g} seconds to arrive.",
    409: "The service has no project.",
    413: f"The request has over {limits.MOST_BYTES // 2**20} MiB, {uploads.MOST_IMAGES} images or "
    f"{uploads.MOST_PIXELS_IN_ALL:,} pixels, or an image is too large to decode.",
    429: f"The queue is full, at {limits.MOST_WAITING} images or "
    f"{limits.MOST_WAITING_BYTES // 2**20} MiB. Try again.",
    503: "The model failed, as for lack of memory. Try again.",
    507: "The disk is full or cannot be written. Nothing was stored.",
}


def _refusing(*statuses: int) -> dict[int | str, dict[str, Any]]:
    # With "4XX", FastAPI does not list its own 422, which this service never gives.
    listed: dict[int | str, str] = {status: _REFUSALS[status] for status in statuses}
    listed["4XX"] = (
        "Any other refusal, such as 401 without the token, or 403 from another web page."
    )
    return {status: {"model": Problem, "description": text} for status, text in listed.items()}


def create_service(current: Current, project: Project | None = None) -> FastAPI:
    batcher = Batcher()
    keeper = _Keeper(project.inbox if project else None)
    metrics = Metrics(lambda: batcher.waiting)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        working = asyncio.create_task(batcher.work())
        threading.Thread(target=current.follow, args=[stop], daemon=True).start()
        yield
        stop.set()
        working.cancel()

    about: dict[str, Any] = {
        "title": "ida serve",
        "version": metadata.version("image-domain-adaptation"),
    }
    app = FastAPI(**about, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(WholeBodies)
    app.add_middleware(Timed, metrics=metrics)
    for kind in (Refusal, IdaError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refused)

    @app.post("/predict", responses=_refusing(400, 408, 413, 429, 503))
    async def predict(
        images: Annotated[list[UploadFile], File(description="One image file or several.")],
        unknown: Annotated[
            bool | None,
            Query(
                description="Whether unfamiliar images are 'unknown'. Unset: the model's policy."
            ),
        ] = None,
        threshold: Annotated[
            float | None,
            Query(
                allow_inf_nan=False,
                description="The unfamiliarity above which an image is 'unknown'.",
            ),
        ] = None,
        defer: Annotated[
            bool, Query(description="With false, a certified model labels every image.")
        ] = True,
    ) -> Predictions:
        """Label image files, sent as the multipart field 'images'."""
        loaded = current.loaded
        names = [image.filename or "" for image in images]
        # Wrong options are refused before any work.
        ruled = loaded.model.with_rule(unknown, threshold, defer)
        contents = [await image.read() for image in images]
        checked = _all_good(await asyncio.to_thread(uploads.checked_uploads, contents), names)
        scores = Scores.joined(_all_good(await batcher.score(loaded, checked), names))
        decided = ruled.decide(scores)
        metrics.count(loaded.version, decided.labels)
        ids = await keeper.keep(contents, [label is None for label in decided.labels])
        rows = zip(ids, decided.labels, decided.confidence.tolist(), decided.guesses, strict=True)
        return Predictions(
            predictions=[
                Prediction(id=i, label=n, confidence=c, guesses=g, model_version=loaded.version)
                for i, n, c, g in rows
            ]
        )

    waiting = {"model": Feedback, "description": "A new class, which waits for a person to accept."}

    @app.post("/feedback", responses={202: waiting} | _refusing(400, 409, 507))
    def feedback(correction: Correction, response: Response) -> Feedback:
        """Add an image and its label to the project. Both are on disk when this answers."""
        if not project:
            raise Refusal(409, "This service keeps no images. Start it with --project DIR.")
        if not is_writable(project.folder):
            raise Refusal(507, "The project cannot be written to. Check its permissions.")
        image = correction.id
        served = current.loaded.model.classes
        try:
            taken = take_feedback(project, image, correction.label, served, correction.labeller)
        except IdaError:
            raise
        except Exception as error:
            cause = "the disk is full" if is_disk_full(error) else error
            raise Refusal(
                507, f"The correction could not be stored: {cause}. Send it again."
            ) from None
        response.status_code = 202 if taken.waits else 200
        return Feedback(id=image, label=taken.label)

    @app.get("/health")
    async def health() -> Health:
        """Answers once the model does."""
        model, version = current.loaded
        counts = {name: getattr(batcher, name) for name in ("waiting", "images", "batches")}
        takes_feedback = project is not None
        certificate = model.policy.certificate
        counts |= {
            "max_error": certificate and certificate["max_error"],
            "unknown": model.policy.unknown,
        }
        return Health(
            model_version=version, classes=model.classes, feedback=takes_feedback, **counts
        )

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Requests, their times, the labels, the deferrals and the version, for Prometheus."""
        return Response(metrics.text(current.loaded.version), media_type=CONTENT_TYPE_LATEST)

    pages = Environment(loader=PackageLoader("ida.web.service", "pages"), autoescape=True)

    @app.get("/", include_in_schema=False)
    async def try_it() -> HTMLResponse:
        return HTMLResponse(pages.get_template("try.html").render(), headers=_NOT_FRAMED)

    # FastAPI's own pages load their scripts from the internet.
    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse(pages.get_template("docs.html").render(api=app.openapi()))

    return app


_NOT_FRAMED = {"X-Frame-Options": "DENY"}


class _Keeper:
    """Gives images their ids, and to the project if there is one."""

    def __init__(self, inbox: Inbox | None) -> None:
        self._inbox = inbox
        self._thread = ThreadPoolExecutor(1, "inbox")
        self._failing = False

    async def keep(self, contents: list[bytes], deferred: list[bool]) -> list[str]:
        return await asyncio.wrap_future(self._thread.submit(self._keep, contents, deferred))

    def _keep(self, contents: list[bytes], deferred: list[bool]) -> list[str]:
        try:
            if self._inbox:
                ids = list(map(self._inbox.keep, contents, deferred))
                self._failing = False
                return ids
        except Exception as error:  # such as a full disk, which must cost no answer
            if not self._failing:
                log.warning("Images are answered, but the project cannot keep them: %s", error)
            self._failing = True
        return [sha256(content).hexdigest() for content in contents]


def _all_good(results: Sequence[Any], names: Sequence[str]) -> list[Any]:
    for number, (result, name) in enumerate(zip(results, names, strict=True), 1):
        if isinstance(result, DataError):
            raise type(result)(f"Image {number}, {quoted([name])}: {result}")
    return list(results)


async def _refused(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        error = Refusal(400, f"{where}: {fault['msg']}. /docs says what to send.")
    if isinstance(error, HTTPException):
        # Starlette stops reading a form of over a thousand parts, and calls that a bad request.
        if not error.detail.startswith("Too many"):
            return await http_exception_handler(request, error)
        error = Refusal(
            413, f"The request has too many parts. Send at most {uploads.MOST_IMAGES} images."
        )
    if not isinstance(error, Refusal):
        error = Refusal(413 if isinstance(error, uploads.TooLarge) else 400, str(error))
    return error.response()
