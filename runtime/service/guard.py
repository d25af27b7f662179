"""What every request must pass: its host's name, its origin, a token or a login, and the limits on size and rate."""

import hashlib
import hmac
import re
import time
from collections.abc import Callable
from functools import partial
from urllib.parse import quote, urlencode

from fastapi.security import HTTPBearer
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dbx_edge.runtime.service.access_pages import refusal_page
from dbx_edge.runtime.service.limits import MAX_JSON_BYTES, MAX_LOGIN_BYTES, MAX_STRIP_BYTES, REQUESTS_PER_SECOND
from dbx_edge.runtime.service.listening import is_loopback
from dbx_edge.runtime.service.logins import LOGIN, LOGOUT, Logins
from dbx_edge.runtime.service.people import READING_METHODS, Caller, account_holder
from dbx_edge.runtime.service.refusal import RefusalError

BEARER = HTTPBearer(auto_error=False)

_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    # With `no-referrer`, a browser would not name the origin of our own forms either.
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"x-frame-options", b"DENY"),
    (b"cache-control", b"no-store"),
]


def pages_path(token: str) -> str:
    """A browser cannot send the token as a header. So where there are no users to log in, its secret is a path."""
    return "/pages-" + hashlib.sha256(f"pages {token}".encode()).hexdigest()[:32]


def refused(request: Request, refusal: RefusalError) -> Response:
    """JSON for a program or a page's script, and a page for a browser that is opening one."""
    if _wants_page(request):
        answer = refusal_page(refusal, getattr(request.state, "first_page", None))
    else:
        answer = JSONResponse({"code": refusal.code, "message": str(refusal)}, refusal.status)
    answer.headers.update({401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(refusal.status, {}))
    return answer


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        token: str,
        logins: Logins | None,
        is_open: Callable[[str], bool],
        count: Callable[[int], None],
    ) -> None:
        """`is_open` says whether an id is that of an open scan. `count` gets the status of each answer."""
        self._app = app
        self._token = token
        self._logins = logins
        self._is_open = is_open
        self._count = count
        self._pages = pages_path(token)
        self._account_holder = account_holder()
        self._allowances: dict[str, tuple[float, float]] = {}
        """For each user and scan: how many requests it had left, and when."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._count(message["status"])
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        request = Request(scope)
        try:
            _check_host(request)
            _check_origin(request)
            credentials = await BEARER(request)
            token = credentials.credentials.strip() if credentials else None
            if self._logins:
                answer = self._admit_with_users(request, token, self._logins)
            else:
                answer = self._admit_without_users(request, token)
        except RefusalError as refusal:
            answer = refused(request, refusal)
        await answer(scope, receive, sending)

    def _admit_without_users(self, request: Request, token: str | None) -> ASGIApp:
        path = request.scope["path"]
        if _same(path[: len(self._pages) + 1], self._pages + "/"):
            request.scope["path"] = path.removeprefix(self._pages)
        elif _same(path, self._pages) or (path == "/" and _same(request.query_params.get("token"), self._token)):
            return RedirectResponse(self._pages + "/", 303)
        elif not _same(token, self._token):
            if _wants_page(request) or path.startswith("/pages-"):
                text = "The service has a new address after a restart. Open the `page` that dbx-serve printed last."
            else:
                text = "Send `Authorization: Bearer TOKEN`, as dbx-serve printed it. In a browser, open its `page`."
            raise RefusalError(401, "wrong-token", text)
        request.state.first_page = self._pages + "/"
        return self._let_in(request, Caller(self._account_holder, may_scan=True))

    def _admit_with_users(self, request: Request, token: str | None, logins: Logins) -> ASGIApp:
        request.state.first_page = "/"
        if request.scope["path"] in (LOGIN, LOGOUT):
            # These have no rate. No token can be guessed, and a stranger could use up an allowance that all share.
            return partial(self._gather, MAX_LOGIN_BYTES)
        if _same(token, self._token):
            return self._let_in(request, Caller(None, may_scan=True))
        person = logins.by_token(token) if token else logins.by_cookie(request)
        if person:
            return self._let_in(request, Caller(person, may_scan=False))
        if token:
            text = "That token is wrong, or was withdrawn. Get a new one from the person who runs the service."
            raise RefusalError(401, "wrong-token", text)
        if _wants_page(request):
            return _to_login(request)
        text = "You are not logged in, or no longer. Open this page in a new tab and log in. Then try again here."
        raise RefusalError(401, "wrong-token", text)

    def _let_in(self, request: Request, caller: Caller) -> ASGIApp:
        request.state.caller = caller
        self._check_rate(self._rate_key(request, caller))
        # A strip is measured as it arrives, by its route.
        is_strip = request.method == "PUT" and caller.may_scan
        most_bytes = MAX_STRIP_BYTES if is_strip else MAX_JSON_BYTES
        if int(request.headers.get("content-length", 0)) > most_bytes:
            raise _too_large(most_bytes)
        if "transfer-encoding" in request.headers and not is_strip:
            return partial(self._gather, most_bytes)
        return self._app

    async def _gather(self, most_bytes: int, scope: Scope, receive: Receive, send: Send) -> None:
        """For a body that may not say its length beforehand."""
        body = bytearray()
        more = True
        while more:
            message = await receive()
            body += message.get("body", b"")
            more = message.get("more_body", False)
            if len(body) > most_bytes:
                return await refused(Request(scope), _too_large(most_bytes))(scope, receive, send)
        waiting: list[Message] = [{"type": "http.request", "body": bytes(body)}]

        async def again() -> Message:
            return waiting.pop() if waiting else await receive()

        return await self._app(scope, again, send)

    def _rate_key(self, request: Request, caller: Caller) -> str:
        if caller.person and caller.person.has_own_token:
            return f"user {caller.person.name}"
        scan_id = request.scope["path"].removeprefix("/scans/").partition("/")[0]
        return f"scan {scan_id}" if self._is_open(scan_id) else "others"

    def _check_rate(self, key: str) -> None:
        now = time.monotonic()
        self._allowances = {other: held for other, held in self._allowances.items() if now - held[1] < 1}
        left, then = self._allowances.get(key, (REQUESTS_PER_SECOND, now))
        left = min(REQUESTS_PER_SECOND, left + (now - then) * REQUESTS_PER_SECOND)
        if left < 1:
            raise RefusalError(
                429, "too-fast", f"The limit is {REQUESTS_PER_SECOND:,} requests a second. Wait, and retry."
            )
        self._allowances[key] = (left - 1, now)


def _check_host(request: Request) -> None:
    """A foreign site can point its own name at this machine. With TLS, the certificate tells the browser so.

    Starlette's `TrustedHostMiddleware` would answer 400 in plain text, where the contract has a `code`.
    """
    name = re.sub(r":\d+$", "", request.headers.get("host", "")).strip("[]")
    if request.scope["scheme"] != "https" and not is_loopback(name):
        raise RefusalError(403, "wrong-host", "The Host header must be 127.0.0.1 or localhost. Use the printed url.")


def _check_origin(request: Request) -> None:
    """`SameSite` is not enough: it takes another port, or another host of the laboratory, for the same site."""
    if request.method in READING_METHODS:
        return
    own_origin = f"{request.scope['scheme']}://{request.headers.get('host')}"
    origin = request.headers.get("origin", own_origin)
    site = request.headers.get("sec-fetch-site")
    is_own = site == "same-origin" if site else origin.lower() == own_origin.lower()
    if not is_own:
        text = "That came from a page of another site, so nothing was changed. Use this service's own pages."
        raise RefusalError(403, "wrong-origin", text)


def _wants_page(request: Request) -> bool:
    # Java's client asks for HTML unless it is told otherwise.
    is_scanner = "authorization" in request.headers and request.scope["path"].startswith("/scans")
    return "text/html" in request.headers.get("accept", "") and not is_scanner


def _to_login(request: Request) -> Response:
    wanted = quote(request.scope["path"])
    query = urlencode([(name, value) for name, value in request.query_params.multi_items() if name != "token"])
    # What a form was sent to is no page. Nor is a secret path, from before there were users.
    if request.method != "GET" or wanted.startswith("/pages-") or (wanted == "/" and not query):
        return RedirectResponse(LOGIN, 303)
    return RedirectResponse(f"{LOGIN}?{urlencode({'next': f'{wanted}?{query}' if query else wanted}, safe='/')}", 303)


def _too_large(most_bytes: int) -> RefusalError:
    size = f"{most_bytes >> 20} MiB" if most_bytes >> 20 else f"{most_bytes:,} bytes"
    return RefusalError(413, "too-large", f"This body may have up to {size}. Send a smaller one.")


def _same(given: str | None, secret: str) -> bool:
    return given is not None and hmac.compare_digest(given.encode(errors="replace"), secret.encode())
