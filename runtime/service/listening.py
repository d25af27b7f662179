"""Where the service listens, and with what certificate."""

import ipaddress
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from dbx_edge.runtime.errors import InputError

LOOPBACK = "127.0.0.1"
_EVERY_ADDRESS = ("0.0.0.0", "::")


def is_loopback(host: str) -> bool:
    """No name is looked up, since its answer could change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass(frozen=True)
class Address:
    host: str
    """A name or an IP address, without brackets."""
    port: int
    tls: ssl.SSLContext | None

    def listen(self) -> socket.socket:
        host = LOOPBACK if self.host.lower() == "localhost" else self.host
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        takes_both_families = host == "::" and socket.has_dualstack_ipv6()
        try:
            listener = socket.create_server((host, self.port), family=family, dualstack_ipv6=takes_both_families)
        except OSError as error:
            raise InputError(
                f"Port {self.port} cannot be used on {self.host} ({error}). Give another --port, or 0 for a free one. "
                "--host must be a name or an address of this machine."
            ) from error
        # Connections inherit this. Without it, a short answer can wait 40 ms for an acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener

    def url(self, taken_port: int) -> str:
        scheme = "https" if self.tls else "http"
        name = socket.gethostname() if self.host in _EVERY_ADDRESS else self.host
        return f"{scheme}://[{name}]:{taken_port}" if ":" in name else f"{scheme}://{name}:{taken_port}"


def read_host(given: str) -> str:
    host = given.removeprefix("[").removesuffix("]")
    try:
        return str(ipaddress.ip_address(host))
    except ValueError:
        if host.isascii() and host.replace(".", "").replace("-", "").replace("_", "").isalnum():
            return host
    raise InputError(f"--host {given!r} is no name or IP address. Give one alone, without https:// or a port.")


def load_tls(certificate: Path, key: Path) -> ssl.SSLContext:
    def refuse_password() -> NoReturn:
        raise InputError(
            f"{key} is encrypted, and a service cannot ask for its password. "
            f"Run `openssl pkey -in {key} -out plain.key`, and let only the service's account read that."
        )

    for file in (certificate, key):
        try:
            file.open("rb").close()
        except OSError as error:
            raise InputError(f"{file} cannot be read ({error.strerror}). Check its path and its owner.") from error
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(certificate)
    except ssl.SSLError as error:
        raise InputError(
            f"{certificate} holds no certificate. --certificate takes a PEM file, with `BEGIN CERTIFICATE` in it."
        ) from error
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, refuse_password)
    except ssl.SSLError as error:
        if error.reason and error.reason.endswith(("_TOO_SMALL", "_TOO_WEAK")):
            raise InputError(f"{certificate} is too weak for today's TLS ({error.reason}). Get a new one.") from error
        raise InputError(
            f"{key} is not the key of {certificate}. --key takes the PEM file, with `PRIVATE KEY` in it, "
            "that was made with the first certificate in that file."
        ) from error
    return context
