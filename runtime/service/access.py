"""Who can reach the service, and who is let in. What would be unsafe is refused before anything listens."""

from dataclasses import dataclass, field
from pathlib import Path

from dbx_edge.runtime.errors import InputError
from dbx_edge.runtime.service.listening import Address, is_loopback, load_tls, read_host
from dbx_edge.runtime.service.token import read_token
from dbx_edge.runtime.service.users import UsersFile


@dataclass(frozen=True)
class Access:
    address: Address
    token: str = field(repr=False)
    """The scanner's. Without `users`, it opens everything."""
    users: UsersFile | None


def read_access(
    *, host: str, port: int, certificate: Path | None, key: Path | None, token_file: Path | None, users: Path | None
) -> Access:
    host = read_host(host)
    needed = {"--certificate": certificate, "--key": key, "--users": users}
    missing = [option for option, file in needed.items() if file is None]
    if missing and not is_loopback(host):
        raise InputError(
            f"Other machines could reach --host {host}, so it needs TLS and named users. "
            f"Add {' and '.join(missing)}, or leave out --host to serve this machine alone."
        )
    if (certificate is None) != (key is None):
        raise InputError("TLS needs both --certificate and --key. If one file holds both, give it twice.")
    tls = load_tls(certificate, key) if certificate and key else None
    users_file = UsersFile(users) if users else None
    if users_file:
        users_file.check()
    return Access(Address(host, port, tls), read_token(token_file), users_file)
