"""Each slide's pages and its review. Their links are those of the output folder's files."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from PIL import Image

from dbx_edge.runtime.results import HEATMAP, MODELS, REPORT, THUMBNAIL, ResultFolder, encoded, with_review_mark
from dbx_edge.runtime.service import closeups
from dbx_edge.runtime.service.edits import Edit
from dbx_edge.runtime.service.people import person_of, reader_of
from dbx_edge.runtime.service.refusal import RefusalError
from dbx_edge.runtime.service.review import Review
from dbx_edge.runtime.service.reviews import Reviews

_JPEG = "image/jpeg"
_STORED = {REPORT: "text/html", THUMBNAIL: _JPEG, HEATMAP: "image/png"}


def page_routes(reviews: Reviews) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    out = reviews.out

    def under_review(folder: str) -> Review:
        return _found(reviews.get(folder))

    def notice_deletion(folder: str) -> None:
        if out.drop_deleted([folder]):
            out.keep_tables_true()

    def content_of(file: Path, is_ours: bool) -> bytes:
        if not (is_ours and file.is_file() and file.resolve().is_relative_to(out.path.resolve())):
            raise RefusalError(404, "no-such-page", "There is no such page.")
        return file.read_bytes()

    def stored(file: Path, kind: str, is_ours: bool) -> Response:
        return Response(content_of(file, is_ours), media_type=kind)

    @router.get("/{folder}/overview")
    def overview(folder: str) -> Response:
        return Response(encoded(Image.fromarray(under_review(folder).result.pictures.overview)), media_type=_JPEG)

    @router.get("/{folder}/pixels/{power}/{column}/{row}")
    def pixels(folder: str, power: int, column: int, row: int) -> Response:
        return Response(closeups.block(under_review(folder).slide, power, column, row), media_type=_JPEG)

    @router.get("/{folder}/tiles/{index}")
    def tile(folder: str, index: int) -> Response:
        review = under_review(folder)
        return Response(closeups.tile(review.slide, review.result, index), media_type=_JPEG)

    @router.get("/{folder}/cells")
    def cells(folder: str, left: int, top: int, right: int, bottom: int) -> Response:
        return JSONResponse(closeups.cell_places(under_review(folder).result, left, top, right, bottom))

    @router.get("/{folder}/patches/{tile}")
    def patch(folder: str, tile: int) -> Response:
        title, tiles = under_review(folder).marks.patch_at(tile) or (None, [])
        return JSONResponse({"title": title, "tiles": tiles})

    @router.post("/{folder}/edits")
    def edit(folder: str, asked: Edit, request: Request) -> Response:
        notice_deletion(folder)
        with reviews.editing(folder) as opened:
            review = _found(opened)
            step = review.edit(asked, person_of(request))
            done = {"step": step.number, "text": step.text} if step else {"step": None, "text": "Nothing has changed."}
            return JSONResponse(done | {"page": review.page(person_of(request)).decode()})

    @router.get(f"/{{folder}}/{MODELS}/{{model}}/{{name}}")
    def other_models_file(folder: str, model: str, name: str) -> Response:
        summary = ResultFolder(out.path / folder).read() if out.holds(folder) else None
        is_ours = name in _STORED and summary is not None and model in summary.models
        return stored(out.path / folder / MODELS / model / name, _STORED.get(name, ""), is_ours)

    @router.get(f"/{{folder}}/{REPORT}")
    def report(folder: str, request: Request) -> Response:
        notice_deletion(folder)
        with reviews.editing(folder) as review:
            if review:
                return HTMLResponse(review.page(reader_of(request)))
        record = out.slide(folder)
        page = content_of(out.path / folder / REPORT, out.holds(folder))
        return HTMLResponse(with_review_mark(page, record.signature if record else None))

    @router.get(f"/{{folder}}/{THUMBNAIL}")
    def thumbnail(folder: str) -> Response:
        return stored(out.path / folder / THUMBNAIL, _STORED[THUMBNAIL], out.holds(folder))

    @router.get(f"/{{folder}}/{HEATMAP}")
    def heatmap(folder: str) -> Response:
        return stored(out.path / folder / HEATMAP, _STORED[HEATMAP], out.holds(folder))

    return router


def _found(review: Review | None) -> Review:
    if review is None:
        raise RefusalError(404, "no-review", "That slide is not under --slides, or has no result that can be reviewed.")
    return review
