"""Logging in and out."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.datastructures import QueryParams
from fastapi.responses import RedirectResponse

from dbx_edge.runtime.service.access_pages import login_page
from dbx_edge.runtime.service.logins import LOGIN, LOGOUT, Logins

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")
"""To a browser, a second slash or a backslash would start another host's name."""


def login_routes(logins: Logins) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get(LOGIN)
    async def ask_for_token() -> Response:
        return login_page(is_refused=False)

    @router.post(LOGIN)
    async def log_in(request: Request, next: str = "/") -> Response:
        token = QueryParams(await request.body()).get("token", "").strip()
        if logins.by_token(token) is None:
            return login_page(is_refused=True)
        logins.begin(request, token)
        return RedirectResponse(next if _OWN_PATH.fullmatch(next) else "/", 303)

    @router.post(LOGOUT)
    async def log_out(request: Request) -> Response:
        logins.end(request)
        return RedirectResponse(LOGIN, 303)

    return router
