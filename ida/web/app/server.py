"""The app's routes. An image is named by its id, and only the owner's forms take a path."""

import json
import re
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, StringConstraints

from ida.console import log
from ida.errors import DataError, IdaError
from ida.project.answer_tables import LabelTable
from ida.project.intake import take_in_asked
from ida.project.invitations import OWNER
from ida.project.people import current_user
from ida.project.state import Role
from ida.report.label_page import LABELLER
from ida.web.app import asking, batches, reviewing, screens, shipping
from ida.web.app.asking import Person, Refused, Screen
from ida.web.app.browsing import Browser, Listing
from ida.web.app.forms import NewBatch, SetUp
from ida.web.app.pictures import Size, picture
from ida.web.app.session import Session
from ida.web.app.wording import explained, in_app

_STATIC = Path(__file__).with_name("static")
_POLICY = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'"
_TABLE_BYTES = 20 * 2**20


class _Answer(BaseModel):
    id: str
    label: Annotated[str, StringConstraints(min_length=1, max_length=1000, pattern=r"\S")] | None


class _Answers(BaseModel):
    origin: Screen
    answers: list[_Answer] = []
    retract: list[str] = []


class _Undo(BaseModel):
    origin: Screen


class _Named(BaseModel):
    name: str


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
    app.include_router(_for_everyone(session), prefix="/api")
    for routes in (_looking, _changing, _shipping):
        app.include_router(routes(session), prefix="/api", dependencies=[Depends(_require_owner)])
    app.mount("/static", _Modules(directory=_STATIC))
    app.mount("/labeller", _Modules(directory=LABELLER))
    for kind in (IdaError, OSError):
        app.add_exception_handler(kind, _failed)

    @app.get("/")
    def page() -> Response:
        headers = {"Content-Security-Policy": _POLICY, "Cache-Control": "no-cache"}
        return FileResponse(_STATIC / "index.html", headers=headers)

    return app


def _guest(request: Request) -> str | None:
    name = request.scope.get("user", OWNER)
    return None if name == OWNER else str(name)


async def _require_owner(request: Request) -> None:
    if _guest(request):
        raise HTTPException(403, "A guest can teach and check, and nothing else.")


def _failed(request: Request, error: Exception) -> Response:
    detail = explained(error)
    if _guest(request) and not isinstance(error, Refused):
        log.warning("For %s: %s", _guest(request), detail)
        detail = "That did not work. Tell whoever runs the app, whose terminal says why."
    return reply({"detail": detail}, 400 if isinstance(error, IdaError) else 500)


def _for_everyone(session: Session) -> APIRouter:
    routes = APIRouter()
    owner = Person(current_user(session.folder))

    async def person(request: Request) -> Person:
        return Person(name, is_guest=True) if (name := _guest(request)) else owner

    Visitor = Annotated[Person, Depends(person)]

    async def require_own_screen(request: Request, screen: Screen, settles: bool = False) -> None:
        if settles or screen not in ("teach", "check"):
            await _require_owner(request)

    @routes.get("/state")
    def state(who: Visitor) -> Response:
        return reply(screens.state(session, who))

    @routes.get("/classes")
    def classes(who: Visitor) -> Response:
        return reply(screens.classes(session, who))

    @routes.get("/questions")
    def questions(who: Visitor, role: Role) -> Response:
        if role == "check":
            session.require_whole()
        return reply(asking.questions(session, who, role))

    @routes.post("/answers")
    async def answers(request: Request, who: Visitor, given: _Answers) -> Response:
        await require_own_screen(request, given.origin, settles=bool(given.retract))
        labels = {answer.id: answer.label for answer in given.answers}
        arguments = session, who, given.origin, labels, given.retract
        return reply({"revision": await run_in_threadpool(asking.answer, *arguments)})

    @routes.post("/undo")
    async def undo(request: Request, who: Visitor, asked: _Undo) -> Response:
        await require_own_screen(request, asked.origin)
        return reply(await run_in_threadpool(asking.undo, session, who, asked.origin))

    @routes.get("/images/{digest}/{size}")
    def image(who: Visitor, digest: str, size: Size) -> Response:
        is_open = asking.may_see(session, who, digest) or _is_example(session, digest)
        if not (is_open and (sample := session.sample(digest))):
            raise HTTPException(404, "This project has no such image.")
        content, kind = picture(sample, size, with_metadata=not who.is_guest)
        # The id is the content's digest, so the picture never changes.
        return Response(content, 200, {"Cache-Control": "private, max-age=86400, immutable"}, kind)

    return routes


def _is_example(session: Session, digest: str) -> bool:
    return any(
        digest in examples for examples in screens.source_examples(session.project.state()).values()
    )


def _looking(session: Session) -> APIRouter:
    routes = APIRouter()
    browser = Browser(session)

    @routes.get("/overview")
    def overview() -> Response:
        return reply(screens.overview(session))

    @routes.get("/data")
    def data(by: str = "batch") -> Response:
        return reply(batches.data(session, by))

    @routes.get("/result")
    def result() -> Response:
        return reply(screens.result(session))

    @routes.get("/review")
    def review() -> Response:
        return reply(reviewing.review(session))

    @routes.get("/tags")
    def tags() -> Response:
        return reply(batches.tag_values(session.project.state()))

    @routes.get("/images")
    def images(
        listing: Annotated[Listing, Depends()],
        offset: Annotated[int, Query(ge=0)] = 0,
        limit: Annotated[int, Query(ge=1, le=500)] = 120,
    ) -> Response:
        return reply(browser.page(listing, offset, limit))

    return routes


def _changing(session: Session) -> APIRouter:
    routes = APIRouter()
    when_whole = [Depends(session.require_whole)]

    @routes.post("/set-up")
    def set_up(asked: SetUp) -> None:
        session.set_up(asked)

    @routes.post("/retry")
    def retry() -> None:
        session.retry()

    @routes.post("/data")
    def change_data(asked: SetUp) -> None:
        batches.change_data(session, asked)

    @routes.post("/batches", dependencies=when_whole)
    def add_batch(asked: NewBatch) -> None:
        batches.add(session, asked)

    @routes.post("/batches/retire", dependencies=when_whole)
    def retire_batch(asked: _Named) -> None:
        batches.retire(session, asked.name)

    @routes.post("/classes")
    def change_classes(asked: reviewing.ClassChange) -> Response:
        return reply({"done": in_app(" ".join(reviewing.change_classes(session, asked)))})

    @routes.post("/labellers/withdraw")
    def withdraw(asked: _Named) -> None:
        reviewing.withdraw(session, asked.name)

    @routes.post("/labellers/invite")
    def invite(asked: _Named) -> None:
        reviewing.invitations_of(session).invite(asked.name)

    @routes.post("/labellers/revoke")
    def revoke(asked: _Named) -> None:
        reviewing.invitations_of(session).revoke(asked.name)

    @routes.post("/tables")
    async def table(request: Request, name: str) -> Response:
        content = bytearray()
        async for part in request.stream():
            content += part
            if len(content) > _TABLE_BYTES:
                raise DataError("It is over 20 MB. Choose the table that the page downloaded.")
        return reply(await run_in_threadpool(_take_in, session, bytes(content), name))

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
    session.note_change(replaces=False)
    return {"taken": taken, "strangers": strangers}


def _shipping(session: Session) -> APIRouter:
    routes = APIRouter(dependencies=[Depends(session.require_whole)])

    @routes.get("/ship")
    def ship() -> Response:
        return reply(shipping.evidence(session))

    @routes.post("/goal")
    def goal(asked: shipping.Certify) -> None:
        shipping.set_goal(session, asked.max_error)

    @routes.post("/certify")
    def certify(asked: shipping.Certify) -> Response:
        return reply(shipping.certify(session, asked))

    @routes.get("/registry")
    def registry(name: str | None = None) -> Response:
        return reply(shipping.registry(session, name))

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
