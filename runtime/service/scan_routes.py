"""The requests under `/scans`."""

import asyncio
import time
import weakref
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, StreamingResponse

from dbx_edge.runtime.arrays import Pixels
from dbx_edge.runtime.service.hosted_scan import HostedScan
from dbx_edge.runtime.service.limits import MAX_STRIP_BYTES
from dbx_edge.runtime.service.refusal import RefusalError
from dbx_edge.runtime.service.scans import Scans
from dbx_edge.runtime.service.schemas import Finished, NewScan, ScanStatus
from dbx_edge.runtime.stream import ScanVerdict

_Size = Annotated[int, Query(gt=0)]
_RAW = {"required": True, "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
_UPLOADS_AT_ONCE = 2
_STALL_SECONDS = 30


def scan_routes(scans: Scans) -> APIRouter:
    router = APIRouter(prefix="/scans")
    uploads: weakref.WeakKeyDictionary[HostedScan, asyncio.Semaphore] = weakref.WeakKeyDictionary()

    @router.post("", status_code=201, response_model=ScanStatus)
    def start_scan(asked: NewScan) -> object:
        """Start a scan."""
        return _status(scans.start(asked))

    @router.get("/{id}", response_model=ScanStatus)
    async def get_scan(id: str) -> object:
        """A scan's state. It also keeps the scan open while the host has no pixels to send."""
        scans[id].heard_at = time.monotonic()
        return _status(scans[id])

    @router.put("/{id}/pixels", response_model=ScanStatus, openapi_extra={"requestBody": _RAW})
    async def put_pixels(
        request: Request,
        id: str,
        x: int,
        y: int,
        width: _Size,
        height: _Size,
        format: Literal["rgb8", "bgr8", "bgra8"],
        stride: Annotated[int | None, Query(gt=0, description="Bytes from one row to the next, if padded.")] = None,
        replace: bool = False,
    ) -> object:
        """Add raw rows, from top to bottom. After a 429, nothing was taken: wait, and send them again."""
        _check_parameters(request, "x", "y", "width", "height", "format", "stride", "replace")
        scan = scans[id]
        if scan.state != "open":
            raise scan.refusal()
        async with uploads.setdefault(scan, asyncio.Semaphore(_UPLOADS_AT_ONCE)):
            strip = await _strip(request, scan, (height, width, 4 if format == "bgra8" else 3), stride)
            await run_in_threadpool(scan.push, strip if format == "rgb8" else strip[..., 2::-1], x, y, replace)
        scans.metrics.pixel_bytes.inc(strip.size)
        return _status(scan)

    @router.get("/{id}/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
    async def get_events(
        request: Request,
        id: str,
        after: Annotated[int, Query(ge=0)] = 0,
        cells: Annotated[bool, Query(description="Whether each scored tile comes with its cells.")] = False,
        last_event_id: Annotated[int | None, Header(ge=0)] = None,
    ) -> Response:
        """Server-sent events, from the first, or from the one after `Last-Event-ID` or `after`.

        They are `started`, `tile`, `bed` and `backlog`, and at last `finished`, `cancelled`, `expired` or `failed`.
        """
        _check_parameters(request, "after", "cells")
        log = scans[id].events
        start = after if last_event_id is None else last_event_id
        if start > len(log):
            raise RefusalError(422, "bad-request", f"This scan has had only {len(log)} events. Give one of their ids.")
        if cells and not log.keeps_cells:
            raise RefusalError(410, "cells-gone", "This scan ended too long ago. Read its cells.csv instead.")
        if log.is_over_at(start):
            # This status tells a standard client not to reconnect.
            return Response(status_code=204)
        return StreamingResponse(log.follow(start, cells), media_type="text/event-stream")

    @router.get("/{id}/verdict", response_model_exclude_none=True)
    def get_verdict(request: Request, id: str) -> ScanVerdict:
        """After the last strip: `unload` the slide, `rescan` the regions with `replace`, or `wait` and ask again."""
        _check_parameters(request)
        return scans[id].verdict()

    @router.post("/{id}/finish", response_model=Finished)
    def finish_scan(id: str) -> Response:
        """Score what is left, save the result, and return its summary. Asking again returns the same."""
        return JSONResponse(scans[id].finish())

    @router.get("/{id}/models/{name}", response_model=Finished)
    def get_other_result(id: str, name: str) -> Response:
        """The summary that a model beside the first gave for a finished scan. The first one's `models` names them."""
        return JSONResponse(scans[id].summary_of(name))

    @router.delete("/{id}", response_model=ScanStatus)
    def cancel_scan(id: str) -> object:
        """End a scan with no result."""
        scan = scans[id]
        scan.cancel()
        if scan.state == "finished":
            raise RefusalError(409, "scan-finished", "This scan is finished, and its result stays.")
        return _status(scan)

    return router


def _check_parameters(request: Request, *known: str) -> None:
    unknown = request.query_params.keys() - set(known)
    if unknown:
        remedy = f"This request takes {', '.join(known)}." if known else "This request takes none."
        raise RefusalError(422, "bad-request", f"There is no parameter {min(unknown)!r}. {remedy}")


def _status(scan: HostedScan) -> dict[str, Any]:
    return {"id": scan.id, "state": scan.state, "tile_px": scan.grid.tile_px, "backlog": scan.backlog}


async def _strip(request: Request, scan: HostedScan, shape: tuple[int, int, int], stride: int | None) -> Pixels:
    height = shape[0]
    row = shape[1] * shape[2]
    stride = stride or row
    if stride < row:
        raise RefusalError(422, "bad-request", f"A row has {row:,} bytes, so the stride cannot be {stride:,}.")
    size = height * stride
    if size > MAX_STRIP_BYTES:
        raise RefusalError(413, "too-large", f"A strip may have up to {MAX_STRIP_BYTES >> 20} MiB. Send smaller ones.")
    body = np.empty(size, np.uint8)
    filled = 0
    chunks = request.stream()
    try:
        while filled <= size:
            chunk = await asyncio.wait_for(anext(chunks, None), _STALL_SECONDS)
            if chunk is None:
                break
            filled += len(chunk)
            if filled <= size:
                body.data[filled - len(chunk) : filled] = chunk
            scan.heard_at = time.monotonic()
    except TimeoutError as error:
        raise RefusalError(408, "stalled", f"The strip stopped for {_STALL_SECONDS} s. Send it again.") from error
    if filled != size:
        sent = request.headers.get("content-length") or (filled if filled < size else "more")
        text = f"{height} rows of {stride} bytes make {size}, but the body has {sent}."
        raise RefusalError(
            422, "wrong-length", f"{text} Check width, height and format. If rows are padded, give stride."
        )
    return body.reshape(height, stride)[:, :row].reshape(shape)
