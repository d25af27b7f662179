"""`GET /queue`, which the cohort's page asks for every two seconds."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from fastapi import APIRouter, Response

from dbx_edge.runtime.service.board import Files
from dbx_edge.runtime.service.scans import Scans

_MOST_NAMED = 8
_MOST_WARNINGS = 20


def queue_routes(scans: Scans) -> APIRouter:
    router = APIRouter(include_in_schema=False)
    board = scans.board

    @router.get("/queue")
    def queue() -> Response:
        files = board.files() if board.files else None
        warnings = [*board.warnings, *(files.lost_folders if files else ())]
        found = {
            "revision": f"{board.revision}-{scans.out.deletions}",
            "warnings": warnings[-_MOST_WARNINGS:],
            "scans": [{"name": scan.name, "state": scan.state, **scan.backlog} for scan in scans.open],
            "files": _described(files) if files else None,
        }
        # In ASCII, since a file's name need not be valid Unicode.
        return Response(json.dumps(found), media_type="application/json")

    return router


def _described(files: Files) -> dict[str, object]:
    return {
        "is_starting": files.is_starting,
        "in_hand": asdict(files.in_hand) if files.in_hand else None,
        "waiting": _first_few(files.waiting),
        "arriving": _first_few(files.arriving),
        "to_compare": files.to_compare,
    }


def _first_few(names: Sequence[str]) -> dict[str, object]:
    return {"count": len(names), "names": names[:_MOST_NAMED]}
