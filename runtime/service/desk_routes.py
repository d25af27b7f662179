"""The routes of the worklist, the patients and the history. The pages' links are those of the output folder's files."""

from typing import Annotated

from fastapi import APIRouter, Body, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from dbx_edge.runtime.results import PATIENTS, OutputFolder
from dbx_edge.runtime.service.board import Board
from dbx_edge.runtime.service.desk import Desk, NewEntry, NewSignature
from dbx_edge.runtime.service.desk_pages import DeskPages
from dbx_edge.runtime.service.people import person_of, reader_of
from dbx_edge.runtime.service.refusal import RefusalError


def desk_routes(out: OutputFolder, board: Board) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    desk = Desk(out, board)
    pages = DeskPages(out, desk)

    @router.get("/")
    @router.get(f"/{out.page}")
    def worklist(request: Request) -> Response:
        return HTMLResponse(pages.worklist(reader_of(request)))

    @router.get(f"/{PATIENTS}/{{name}}")
    def patient(name: str, request: Request) -> Response:
        page = pages.patient(f"{PATIENTS}/{name}", reader_of(request))
        if page is None:
            raise RefusalError(404, "no-such-page", "That patient is not listed, or no longer.")
        return HTMLResponse(page)

    @router.get("/history.html")
    def history(
        request: Request, slide: str | None = None, patient: str | None = None, before: int | None = None
    ) -> Response:
        return HTMLResponse(pages.history(slide, patient, before, reader_of(request)))

    @router.post("/entries")
    def enter(asked: NewEntry, request: Request) -> Response:
        known = desk.enter(asked, person_of(request))
        return JSONResponse({"page": known and known.row["page"]})

    @router.get("/signatures")
    def signature(slide: str | None = None, patient: str | None = None) -> Response:
        signed = desk.subject(slide, patient).signature
        return JSONResponse({"at": signed and signed.at})

    @router.post("/signatures")
    def sign(asked: NewSignature, request: Request) -> Response:
        desk.sign(asked, person_of(request))
        return JSONResponse({})

    @router.post("/steps-back")
    def take_back(number: Annotated[int, Body(embed=True)], request: Request) -> Response:
        desk.take_back(number, person_of(request))
        return JSONResponse({})

    return router
