"""What a browser shows in place of the page that was asked for: the login, or why there is none."""

from http import HTTPStatus

import jinja2
from starlette.responses import HTMLResponse, Response

from dbx_edge.runtime.service.limits import LOGIN_SECONDS
from dbx_edge.runtime.service.refusal import RefusalError

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("dbx_edge.runtime.service"), autoescape=True, undefined=jinja2.StrictUndefined
)


def login_page(is_refused: bool) -> Response:
    page = _TEMPLATES.get_template("login.html").render(is_refused=is_refused, hours=LOGIN_SECONDS // 3600)
    return HTMLResponse(page, HTTPStatus.UNAUTHORIZED if is_refused else HTTPStatus.OK)


def refusal_page(refusal: RefusalError, first_page: str | None) -> Response:
    """`first_page` is None if its address is a secret that the caller does not know."""
    template = _TEMPLATES.get_template("refusal.html")
    page = template.render(status=refusal.status, code=refusal.code, message=str(refusal), first_page=first_page)
    # A message may name a file whose name is not UTF-8.
    return HTMLResponse(page.encode(errors="replace"), refusal.status)
