"""Puts the routes together, and turns each expected failure into an answer."""

from dataclasses import asdict
from importlib.metadata import version

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp

from dbx_edge.runtime.errors import BackendError, DbxError, OutputError, ScanError
from dbx_edge.runtime.measurements import UnscoredError
from dbx_edge.runtime.progress import timestamp
from dbx_edge.runtime.results import RESEARCH_USE
from dbx_edge.runtime.service.desk_routes import desk_routes
from dbx_edge.runtime.service.guard import BEARER, Guard, refused
from dbx_edge.runtime.service.limits import MAX_STRIP_BYTES, REQUESTS_PER_SECOND
from dbx_edge.runtime.service.login_routes import login_routes
from dbx_edge.runtime.service.logins import Logins
from dbx_edge.runtime.service.page_routes import page_routes
from dbx_edge.runtime.service.people import let_only_people_change, let_only_the_scanner_in
from dbx_edge.runtime.service.queue_routes import queue_routes
from dbx_edge.runtime.service.refusal import RefusalError
from dbx_edge.runtime.service.reviews import Reviews
from dbx_edge.runtime.service.scan_routes import scan_routes
from dbx_edge.runtime.service.scans import Scans
from dbx_edge.runtime.service.schemas import Health, Problem

_KINDS = (
    (OutputError, 507, "cannot-write"),
    (BackendError, 500, "device-failed"),
    (ScanError, 409, "strip-refused"),
    (DbxError, 422, "bad-request"),
)


def make_app(scans: Scans, reviews: Reviews, token: str, logins: Logins | None = None) -> ASGIApp:
    app = FastAPI(
        title="dbx-edge",
        version=version("dbx-edge"),
        description=RESEARCH_USE,
        # Their pages load scripts from the internet.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        strict_content_type=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        # For the contract. The guard does the checking.
        dependencies=[Depends(BEARER)],
        responses={"4XX": {"model": Problem}, "5XX": {"model": Problem}},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys(
            (DbxError, OSError, HTTPException, RequestValidationError, ClientDisconnect, Exception), _explain
        ),
    )

    own = APIRouter()

    @own.get("/health", responses={503: {"model": Health}})
    def get_health(response: Response) -> Health:
        """The model and the device. The status is 503 if a scan could not be scored or saved now."""
        found = health(scans)
        response.status_code = 200 if found.status == "ok" else 503
        return found

    @own.get("/metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Counters for Prometheus."""
        return Response(generate_latest(scans.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    pages = [
        desk_routes(scans.out, scans.board),
        queue_routes(scans),
        page_routes(reviews),
    ]
    scanning = scan_routes(scans)
    logging_in = login_routes(logins) if logins else APIRouter()
    app.include_router(logging_in)
    # The pages before the scans, since a result's folder may be named `scans`. None of them could be a scan's id.
    for router in (own, *pages):
        app.include_router(router, dependencies=[Depends(let_only_people_change)])
    app.include_router(scanning, dependencies=[Depends(let_only_the_scanner_in)])
    app.state.routes = [route for router in (logging_in, own, *pages, scanning) for route in router.routes]
    guard = Guard(app, token, logins, scans.is_open, lambda status: scans.metrics.requests.labels(status).inc())
    return logins.with_cookies(guard) if logins else guard


def health(scans: Scans) -> Health:
    analyzer = scans.analyzer
    ran = scans.analyzer.provenance
    cause = scans.device_fault
    try:
        scans.out.check()
    except OutputError as error:
        cause = cause or str(error)
    fixed_limits = {"strip_bytes": MAX_STRIP_BYTES, "requests_per_second": REQUESTS_PER_SECOND}
    return Health.model_validate(
        {
            "status": "failing" if cause else "ok",
            "cause": cause,
            "time": timestamp(),
            "version": version("dbx-edge"),
            "model": analyzer.manifest,
            "other_models": [own.manifest for own in analyzer.models.values()][1:],
            "student": analyzer.screen and analyzer.screen.manifest,
            "classes": analyzer.classes,
            **{name: getattr(ran.path, name) for name in ("device", "backend", "precision")},
            "hardware": ran.hardware,
            "gate": ran.gate,
            # A model is loaded only once it has passed.
            "self_test": "passed",
            "open_scans": len(scans.open),
            "limits": asdict(scans.limits) | fixed_limits,
        }
    )


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, ClientDisconnect):
        return Response(status_code=400)
    answer = refused(request, _refusal_for(error))
    if isinstance(error, HTTPException) and error.status_code == 405:
        # Starlette names only the methods of the first route with that path.
        routes = [route for route in request.app.state.routes if route.path_regex.match(request.scope["path"])]
        methods = {method for route in routes for method in route.methods}
        answer.headers["Allow"] = ", ".join(sorted(methods)) or (error.headers or {})["Allow"]
    return answer


def _refusal_for(error: Exception) -> RefusalError:
    if isinstance(error, RefusalError):
        return error
    if isinstance(error, RequestValidationError):
        return RefusalError(422, "bad-request", _what_is_invalid(error))
    if isinstance(error, HTTPException):
        return RefusalError(error.status_code, "bad-request", f"{error.detail}. See /openapi.json.")
    if isinstance(error, UnscoredError):
        text = "That reaches tiles that were never scored. Stop the service, and run dbx-run again with --score-all."
        return RefusalError(422, "unscored", text)
    if isinstance(error, OSError):
        text = f"A file could not be written or read ({error.strerror}). Check the output folder, and its free space."
        return RefusalError(507, "cannot-write", text)
    for kind, status, code in _KINDS:
        if isinstance(error, kind):
            return RefusalError(status, code, str(error))
    return RefusalError(500, "unexpected", str(error))


def _what_is_invalid(error: RequestValidationError) -> str:
    if any(fault["type"] == "json_invalid" or isinstance(fault.get("input"), bytes) for fault in error.errors()):
        return "The body must be valid JSON, with the Content-Type application/json."
    faults = (f"{'.'.join(map(str, fault['loc'][1:2])) or 'the body'}: {fault['msg']}" for fault in error.errors()[:5])
    return f"{'; '.join(dict.fromkeys(faults))}. See /openapi.json."
