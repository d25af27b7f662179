"""Serves until it is stopped."""

import asyncio
import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from dbx_edge.runtime.cohort import PatientsFile, Settings, check_watchable
from dbx_edge.runtime.progress import Reporter, timestamp
from dbx_edge.runtime.results import ModelSummary, OutputFolder
from dbx_edge.runtime.service.access import Access
from dbx_edge.runtime.service.intake import Intake
from dbx_edge.runtime.service.limits import ServiceLimits
from dbx_edge.runtime.system import extras

_KEEP_ALIVE_SECONDS = 600
_GRACE_SECONDS = 2


def serve(
    settings: Settings,
    out: Path,
    intake: Intake,
    access: Access,
    limits: ServiceLimits,
    reporter: Reporter,
    on_ready: Callable[[dict[str, object]], None],
) -> None:
    """Returns after Ctrl-C or SIGTERM, once the scans that are being finished are saved."""
    extras.require("serve")
    if settings.dicom:
        extras.require("dicom")
    import uvicorn

    from dbx_edge.runtime.service.app import make_app
    from dbx_edge.runtime.service.arrivals import Arrivals
    from dbx_edge.runtime.service.guard import pages_path
    from dbx_edge.runtime.service.logins import Logins
    from dbx_edge.runtime.service.patient_watch import PatientWatch
    from dbx_edge.runtime.service.reviews import Reviews
    from dbx_edge.runtime.service.scans import Scans

    if intake.watch:
        check_watchable(intake.slides, out)
    if intake.patients:
        settings.check_gives_a_bed()
    patients = PatientsFile(intake.patients, reporter) if intake.patients else None
    with (
        closing(OutputFolder(out, reporter, intake.slides)) as folder,
        closing(Reviews(intake.slides, folder, reporter, intake.watch)) as reviews,
        access.address.listen() as listener,
        settings.load(reporter) as analyzer,
        ExitStack() as watches,
    ):
        if patients:
            folder.patients = patients.table
        folder.write_tables()
        scans = Scans(analyzer, folder, limits, reporter, settings if intake.keep_scans else None)
        watches.enter_context(closing(PatientWatch(patients, scans, reviews)))
        arrivals = None
        if intake.watch:
            arrivals = watches.enter_context(closing(Arrivals(intake, settings, scans, reviews, reporter)))
        port = listener.getsockname()[1]
        url = access.address.url(port)
        tls = access.address.tls
        logins = Logins(access.users, port) if access.users else None

        class Server(uvicorn.Server):
            async def startup(self, sockets: list[socket.socket] | None = None) -> None:
                await super().startup(sockets)
                manifests = (own.manifest for own in analyzer.models.values())
                model, *others = (ModelSummary.model_validate(manifest).model_dump() for manifest in manifests)
                page = f"{url}/" if logins else f"{url}{pages_path(access.token)}/"
                ready: dict[str, object] = {
                    "event": "ready",
                    "time": timestamp(),
                    "url": url,
                    "token": access.token,
                    "page": page,
                }
                on_ready(ready | {"model": model, "other_models": others})

            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                if arrivals:
                    arrivals.stop()
                scans.stop()
                await asyncio.gather(super().shutdown(sockets), self._cut_off_the_slow())

            async def _cut_off_the_slow(self) -> None:
                """uvicorn would wait for ever for a client that neither reads its answer nor ends its request."""
                await asyncio.to_thread(watches.close)
                await asyncio.to_thread(scans.save_the_rest)
                deadline = time.monotonic() + _GRACE_SECONDS
                while self.server_state.connections and time.monotonic() < deadline:
                    await asyncio.sleep(0.05)
                for connection in list(self.server_state.connections):
                    connection.transport.abort()

        config = uvicorn.Config(
            make_app(scans, reviews, access.token, logins),
            ssl_context_factory=(lambda *_: tls) if tls else None,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        # uvicorn raises a signal again once it has stopped, and the default handlers would then end the process.
        for stop in uvicorn.server.HANDLED_SIGNALS:
            signal.signal(stop, lambda *_: None)
        Server(config).run([listener])
