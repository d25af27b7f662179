"""`dbx-serve --users` on loopback, with a real socket, TLS and a browser."""

import json
import ssl
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import httpx
import pytest
import trustme

from dbx_edge.calibration.phantom import Phantom
from dbx_edge.runtime.cli import serve
from tests.runtime.cohorts import PATIENCE_S
from tests.samples import invoke


@pytest.fixture(scope="module", params=["https", pytest.param("http", marks=pytest.mark.slow)])
def lab(request, tmp_path_factory):
    """A service to which the scanner has sent A17. It must print no user's token, and stop when it is asked to."""
    root = tmp_path_factory.mktemp("lab")
    issuer = trustme.CA()
    certificate = issuer.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(root / "own.pem")
    certificate.private_key_pem.write_to_path(root / "own.key")
    trust = ssl.create_default_context(cadata=issuer.cert_pem.bytes().decode())
    tokens = []

    def change_users(*options):
        return invoke(serve.main, "--users", root / "users", *options).stdout.strip()

    def add_user(name):
        tokens.append(change_users("--add-user", name))
        return tokens[-1]

    add_user("Ada")
    command = [sys.executable, "-c", "from dbx_edge.runtime.__main__ import serve; serve()", "-o", root / "out"]
    command += ["--port", "0", "--device", "cpu", "--users", root / "users"]
    if request.param == "https":
        command += ["--certificate", root / "own.pem", "--key", root / "own.key"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            ready = json.loads(process.stdout.readline())
            assert ready["url"].startswith(f"{request.param}://127.0.0.1:") and ready["page"] == ready["url"] + "/"
            headers = {"Authorization": f"Bearer {ready['token']}"}
            with httpx.Client(
                base_url=ready["url"], headers=headers, verify=trust, timeout=PATIENCE_S, trust_env=False
            ) as scanner:
                send_scan(scanner)
                yield SimpleNamespace(
                    url=ready["url"], certificate=certificate, add_user=add_user, change_users=change_users
                )
                process.terminate()
                printed = "".join(process.communicate(timeout=PATIENCE_S))
        finally:
            process.kill()
    assert process.returncode == 0 or sys.platform == "win32"
    assert not any(words in printed for words in (*tokens, ready["token"], "Traceback")), printed


def send_scan(scanner):
    pixels = Phantom(3, even_cellularity=60).render((0, 0), (256, 256), 0.5)
    scan = "/scans/" + scanner.post("/scans", json={"name": "A17", "size": [256, 256], "mpp": 0.5}).json()["id"]
    scanner.put(f"{scan}/pixels?x=0&y=0&width=256&height=256&format=rgb8", content=pixels.tobytes())
    assert scanner.post(f"{scan}/finish").json()["status"] == "complete"


@pytest.fixture
def other_port(lab, tmp_path):
    """The address of a page on the same host, whose form would log a person out of the service."""
    (tmp_path / "index.html").write_text(f'<form method="post" action="{lab.url}/logout"><button>Go</button></form>')
    scheme = lab.url.partition(":")[0]
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        if scheme == "https":
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            lab.certificate.configure_cert(tls)
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"{scheme}://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_a_person_logs_in_logs_out_and_is_withdrawn(lab, browser, other_port):
    name = f"Ben in {browser.browser_type.name}"
    token = lab.add_user(name)
    context = browser.new_context(ignore_https_errors=True)
    page = context.new_page()
    asked = []
    context.on("request", lambda request: asked.append(request.url))

    def log_in(token):
        page.get_by_label("Your token").fill(token)
        page.keyboard.press("Enter")

    wanted = f"{lab.url}/A17/report.html#here"
    page.goto(wanted)
    log_in("not a token")
    assert "token is wrong" in page.get_by_role("alert").inner_text()
    log_in(token)
    page.get_by_role("heading", name="A17").wait_for()
    assert page.evaluate("[location.href, document.cookie]") == [wanted, ""]
    assert [(own["httpOnly"], own["secure"], own["sameSite"]) for own in context.cookies()] == [(True, True, "Lax")]

    page.goto(other_port)
    page.get_by_role("button").click()
    page.get_by_text("nothing was changed").wait_for()

    page.goto(f"{lab.url}/gone.tif/report.html")
    page.get_by_role("link", name="Go to the first page").click()
    assert name in page.locator("#desk").inner_text()
    page.get_by_role("button", name="Log out").click()
    page.get_by_label("Your token").wait_for()
    assert context.cookies() == []

    log_in(token)
    page.get_by_role("button", name="Log out").wait_for()
    lab.change_users("--remove-user", name)
    page.get_by_role("link", name="History").click()
    page.get_by_label("Your token").wait_for()
    assert not any(token in url for url in asked)
    context.close()
