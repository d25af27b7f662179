"""Knows a user by their token, or by the cookie that their browser got for it."""

import logging
import secrets

from starlette.middleware.sessions import SessionMiddleware
from starlette.requests import Request
from starlette.types import ASGIApp

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.service.limits import LOGIN_SECONDS
from dbx_edge.runtime.service.people import Person
from dbx_edge.runtime.service.refusal import RefusalError
from dbx_edge.runtime.service.users import UsersFile, token_hash

LOGIN = "/login"
LOGOUT = "/logout"

_log = logging.getLogger(__name__)


class Logins:
    """They are kept in memory alone, so no file holds what could make a cookie, and a restart ends them."""

    def __init__(self, users: UsersFile, port: int) -> None:
        self._users = users
        self._port = port
        self._hashed_tokens: dict[str, str] = {}
        """By the login's id, which is all that a cookie holds."""
        self._logged_fault: str | None = None

    def with_cookies(self, app: ASGIApp) -> ASGIApp:
        return SessionMiddleware(
            app,
            secret_key=secrets.token_urlsafe(32),
            # All ports of a host share their cookies. The prefix keeps the domain's other hosts from setting it.
            session_cookie=f"__Host-dbx-{self._port}",
            max_age=LOGIN_SECONDS,
            # With `strict`, a link from the laboratory's other pages would always lead to the login.
            same_site="lax",
            https_only=True,
        )

    def by_token(self, token: str) -> Person | None:
        return self._owner(token_hash(token))

    def by_cookie(self, request: Request) -> Person | None:
        hashed_token = self._hashed_tokens.get(request.session.get("login", ""))
        return self._owner(hashed_token) if hashed_token else None

    def begin(self, request: Request, token: str) -> None:
        self.end(request)
        login = secrets.token_urlsafe(16)
        self._hashed_tokens[login] = token_hash(token)
        request.session["login"] = login

    def end(self, request: Request) -> None:
        """A copy of the cookie ends too."""
        self._hashed_tokens.pop(request.session.pop("login", ""), None)

    def _owner(self, hashed_token: str) -> Person | None:
        try:
            name = self._users.name_of(hashed_token)
        except InputError as error:
            if str(error) != self._logged_fault:
                _log.warning("Nobody can log in. %s", error)
            self._logged_fault = str(error)
            text = "The service cannot read its list of users, so it lets nobody in. Tell the person who runs it."
            raise RefusalError(503, "users-unreadable", text) from error
        self._logged_fault = None
        return Person(name, has_own_token=True) if name else None
