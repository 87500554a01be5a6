"""The app's routes. An image is named by its id: only the set-up takes a path."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, StringConstraints

from ida.errors import DataError, IdaError
from ida.project.answer_tables import LabelTable
from ida.project.intake import take_in_asked
from ida.project.state import Role
from ida.report.label_page import LABELLER
from ida.web.app import screens, shipping
from ida.web.app.browsing import Browser, Listing
from ida.web.app.pictures import Size, picture
from ida.web.app.session import Session, SetUp, explained

_STATIC = Path(__file__).with_name("static")
_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'"
_TABLE_BYTES = 20 * 2**20


class _Answer(BaseModel):
    id: str
    label: Annotated[str, StringConstraints(min_length=1, max_length=1000, pattern=r"\S")] | None


class _Answers(BaseModel):
    origin: Literal["teach", "browse", "check"]
    answers: list[_Answer] = []
    retract: list[str] = []


class _Modules(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        """After an upgrade, a browser must not mix old modules with new."""
        response = super().file_response(*arguments, **options)
        response.headers["Cache-Control"] = "no-cache"
        return response


def reply(value: object, status: int = 200) -> Response:
    """In ASCII, which also carries a file name that is not valid UTF-8."""
    return Response(json.dumps(value), status, {"Cache-Control": "no-store"}, "application/json")


def create_app(session: Session) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.include_router(_labelling(session), prefix="/api")
    app.include_router(_shipping(session), prefix="/api")
    app.mount("/static", _Modules(directory=_STATIC))
    app.mount("/labeller", _Modules(directory=LABELLER))
    for kind, status in ((IdaError, 400), (OSError, 500)):
        app.add_exception_handler(kind, lambda _, e, s=status: reply({"detail": explained(e)}, s))

    @app.get("/")
    def page() -> Response:
        headers = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}
        return FileResponse(_STATIC / "index.html", headers=headers)

    return app


def _labelling(session: Session) -> APIRouter:
    routes, browser = APIRouter(), Browser(session)

    @routes.get("/state")
    def state() -> Response:
        return reply(screens.state(session))

    @routes.post("/set-up")
    def set_up(asked: SetUp) -> None:
        session.set_up(asked)

    @routes.post("/retry")
    def retry() -> None:
        session.retry()

    @routes.get("/overview")
    def overview() -> Response:
        return reply(screens.overview(session))

    @routes.get("/classes")
    def classes() -> Response:
        return reply(screens.classes(session))

    @routes.get("/questions")
    def questions(role: Role) -> Response:
        return reply(screens.questions(session, role))

    @routes.post("/answers")
    def answers(given: _Answers) -> Response:
        labels = {answer.id: answer.label for answer in given.answers}
        return reply({"revision": session.answer(labels, given.retract, given.origin)})

    @routes.post("/tables")
    async def table(request: Request, name: str) -> Response:
        content = bytearray()
        async for part in request.stream():
            content += part
            if len(content) > _TABLE_BYTES:
                raise DataError("It is over 20 MB. Choose the table that the page downloaded.")
        return reply(await run_in_threadpool(_take_in, session, bytes(content), name))

    @routes.get("/result")
    def result() -> Response:
        return reply(screens.result(session))

    @routes.get("/images")
    def images(
        listing: Annotated[Listing, Depends()],
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=500)] = 120,
    ) -> Response:
        return reply(browser.page(listing, offset, limit))

    @routes.get("/images/{digest}/{size}")
    def image(digest: str, size: Size) -> Response:
        if not (sample := session.sample(digest)):
            raise HTTPException(404, "This project has no such image.")
        content, kind = picture(sample, size)
        # The id is the content's digest, so the picture never changes.
        return Response(content, 200, {"Cache-Control": "private, max-age=86400, immutable"}, kind)

    return routes


def _take_in(session: Session, content: bytes, name: str) -> dict[str, int]:
    """A table's name tells whose it is."""
    project = session.project
    with TemporaryDirectory() as scratch:
        stem = re.sub(r"[^\w ()-]", "_", name.removesuffix(".csv"))[:50]
        (table := Path(scratch) / f"{stem or 'table'}.csv").write_bytes(content)
        try:
            labels = LabelTable(table, project.history(), project.home)
            taken = take_in_asked(project, labels)
            strangers = sum(row.image not in project.history().questions for row in labels.bound)
        except DataError as error:
            raise DataError(str(error).replace(str(table), table.name)) from None
    session.note_answers()
    return {"taken": taken, "strangers": strangers}


def _shipping(session: Session) -> APIRouter:
    routes = APIRouter()

    @routes.get("/ship")
    def ship(max_error: Annotated[float, Query(gt=0, lt=100)]) -> Response:
        return reply(shipping.evidence(session, max_error))

    @routes.post("/certify")
    def certify(asked: shipping.Certify) -> Response:
        return reply(shipping.certify(session, asked))

    @routes.get("/registry")
    def registry() -> Response:
        return reply(shipping.registry(session))

    @routes.post("/registry/{step}")
    def change(step: shipping.Step, asked: shipping.Change) -> Response:
        return reply(shipping.change(session, step, asked))

    @routes.post("/downloads/{what}")
    def prepare(what: shipping.Download) -> None:
        shipping.prepare(session, what)

    @routes.get("/downloads/{what}")
    def download(what: shipping.Download) -> Response:
        return shipping.download(session, what)

    return routes
