"""The users file, and the options with which `dbx-serve` refuses to start."""

import hashlib
import json
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from dbx_edge.runtime.cli import serve
from dbx_edge.runtime.service import UsersFile, read_access
from dbx_edge.runtime.service.users import token_hash
from tests.samples import invoke

on_posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such modes")
TLS = ["--certificate", "own.pem", "--key", "own.key"]


@pytest.fixture(autouse=True)
def listeners(tmp_path, monkeypatch):
    """Nothing here makes a socket, and a service that got as far as to start would fail the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(serve, "serve", lambda *_: pytest.fail("It started."))
    monkeypatch.setattr(socket, "create_server", MagicMock())
    return socket.create_server


@pytest.fixture
def files(tmp_path):
    issuer = trustme.CA()
    own = issuer.issue_cert("lab.test")
    own.cert_chain_pems[0].write_to_path("own.pem")
    own.private_key_pem.write_to_path("own.key")
    issuer.private_key_pem.write_to_path("other.key")
    locked = serialization.load_pem_private_key(own.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"word")
    )
    (tmp_path / "locked.key").write_bytes(locked)
    UsersFile(tmp_path / "users").add("Ada")
    (tmp_path / "cut").write_bytes((tmp_path / "users").read_bytes()[:60])
    (tmp_path / "empty").touch()
    UsersFile(tmp_path / "emptied").add("Ada")
    UsersFile(tmp_path / "emptied").remove("Ada")


def change(*options):
    return invoke(serve.main, "--users", "users", *options)


def names(file):
    return [user["name"] for user in json.loads(file.read_bytes())["users"]]


def test_a_token_is_printed_once_and_only_its_hash_is_kept(tmp_path):
    added = change("--add-user", "Zoe\u0308 O'Neil ")
    token = added.stdout.strip()
    assert (added.exit_code, token in added.stderr) == (0, False)
    stored = json.loads((tmp_path / "users").read_bytes())["users"]
    assert stored == [{"name": "Zoë O'Neil", "token_sha256": hashlib.sha256(token.encode()).hexdigest()}]
    assert not any(token.encode() in file.read_bytes() for file in tmp_path.iterdir())
    if sys.platform != "win32":
        assert (tmp_path / "users").stat().st_mode & 0o777 == 0o600


def test_a_user_is_added_once_and_can_be_removed_or_given_a_new_token(tmp_path):
    users = UsersFile(tmp_path / "users")
    first = users.add("Ada King")
    users.add("Ben")
    assert "--remove-user first" in change("--add-user", "ada  king").stderr
    assert "It names Ada King, Ben" in change("--remove-user", "Ada").stderr
    second = change("--remove-user", "Ada King", "--add-user", "Ada King").stdout.strip()
    assert [users.name_of(token_hash(token)) for token in (first, second)] == [None, "Ada King"]
    assert change("--remove-user", "ben").exit_code == 0
    assert names(users.path) == ["Ada King"]
    assert "need --users" in invoke(serve.main, "--add-user", "Cy").stderr
    assert "'-o'" in change().stderr


@pytest.mark.parametrize(
    "name", ["", " - ", "a" * 65, "a\nb", "a\x1b[2J", "a\u202eb", "a\u2028b", "lab\\ada", "a\udcff"]
)
def test_a_name_that_a_page_or_dicom_could_not_hold_is_refused(tmp_path, name):
    assert "cannot be a user's name" in change("--add-user", name).stderr
    assert not (tmp_path / "users").exists()


def test_names_of_any_script_are_kept_and_none_is_lost_when_added_at_once(tmp_path):
    given = ["王芳", "نیک\u200cپی", "<b>Ada</b>", "=1+1", "a" * 64, "Dr. Núñez, MD"]
    with ThreadPoolExecutor(len(given)) as pool:
        list(pool.map(lambda name: UsersFile(tmp_path / "users").add(name), given))
    assert sorted(names(tmp_path / "users")) == sorted(given)


def test_another_file_is_neither_replaced_nor_quoted(tmp_path):
    (tmp_path / "users").write_text("the-scanners-token\n")
    said = change("--add-user", "Ada").output
    assert ("no users file" in said, "the-scanners-token" in said) == (True, False)
    assert (tmp_path / "users").read_text() == "the-scanners-token\n"


@on_posix
def test_a_change_keeps_the_files_link_and_its_owner(tmp_path):
    UsersFile(tmp_path / "real").add("Ada")
    (tmp_path / "users").symlink_to("real")
    owner = os.geteuid() or 4321
    os.chown("real", owner, -1)
    change("--add-user", "Ben")
    assert names(tmp_path / "real") == ["Ada", "Ben"]
    assert {file.stat().st_uid for file in tmp_path.iterdir()} == {owner}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--host", "0.0.0.0"], "Add --certificate and --key and --users"),
        (["--host", "::", *TLS], "Add --users"),
        (["--host", "lab.test", "--users", "users"], "Add --certificate and --key,"),
        (["--host", "127.0.0.1.test"], "needs TLS"),
        (["--host", "0"], "needs TLS"),
        (["--host", ""], "no name or IP address"),
        (["--host", "localhost:8470"], "without https:// or a port"),
        (["--certificate", "own.pem"], "needs both"),
        (["--certificate", "own.pem", "--key", "gone.key"], "gone.key cannot be read"),
        (["--certificate", "own.key", "--key", "own.pem"], "own.key holds no certificate"),
        (["--certificate", "own.pem", "--key", "other.key"], "other.key is not the key of own.pem"),
        (["--certificate", "own.pem", "--key", "empty"], "empty is not the key"),
        (["--certificate", "own.pem", "--key", "locked.key"], "locked.key is encrypted"),
        (["--users", "gone"], "--add-user NAME"),
        (["--users", "empty"], "names no user"),
        (["--users", "emptied"], "names no user"),
        (["--users", "cut"], "damaged"),
    ],
)
def test_it_does_not_start_unsafely_and_leaves_nothing(files, tmp_path, options, words):
    result = invoke(serve.main, "-o", "out", "--token-file", "token", *options)
    assert (result.exit_code, words in result.stderr) == (1, True), result.stderr
    assert not (tmp_path / "out").exists() and not (tmp_path / "token").exists()


@on_posix
def test_it_does_not_start_with_a_users_file_that_others_can_change(files, tmp_path):
    (tmp_path / "users").chmod(0o666)
    assert "chmod 600" in change("-o", "out").stderr


@pytest.mark.parametrize(
    ("host", "is_guarded", "bound", "family", "url"),
    [
        ("localhost", False, "127.0.0.1", socket.AF_INET, "http://localhost:7"),
        ("[::1]", False, "::1", socket.AF_INET6, "http://[::1]:7"),
        ("lab.test", True, "lab.test", socket.AF_INET, "https://lab.test:7"),
        ("0.0.0.0", True, "0.0.0.0", socket.AF_INET, f"https://{socket.gethostname()}:7"),
    ],
)
def test_the_host_gives_the_socket_and_the_url(files, tmp_path, listeners, host, is_guarded, bound, family, url):
    guards = {"certificate": "own.pem", "key": "own.key", "users": "users"}
    given = {option: tmp_path / name if is_guarded else None for option, name in guards.items()}
    address = read_access(host=host, port=7, token_file=None, **given).address
    address.listen()
    listeners.assert_called_once_with((bound, 7), family=family, dualstack_ipv6=False)
    assert address.url(7) == url
