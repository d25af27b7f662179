"""Who is let in, and what a refusal looks like. The requests go straight to the app, with no socket."""

import time
from contextlib import closing

import pytest
from fastapi import APIRouter, Request
from fastapi.testclient import TestClient

from dbx_edge.runtime.progress import SILENT
from dbx_edge.runtime.results import OutputFolder
from dbx_edge.runtime.service import ServiceLimits, UsersFile, app, guard
from dbx_edge.runtime.service.logins import Logins
from dbx_edge.runtime.service.people import person_of, reader_of
from dbx_edge.runtime.service.reviews import Reviews
from dbx_edge.runtime.service.scans import Scans

SCANNER = "the-scanners-token"
LAB = "https://lab.test:8470"
OPENING = {"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"}


class Service:
    """The app with some routes beside its pages, which tell what they were given."""

    def __init__(self, folder, monkeypatch):
        self.users = UsersFile(folder.path.parent / "users")
        self.tokens = {name: self.users.add(name) for name in ("Ada", "Ben")}
        self.changes = []
        self.scans = Scans(None, folder, ServiceLimits())
        page_routes = app.page_routes

        def with_probes(*arguments):
            router = page_routes(*arguments)
            router.routes[:0] = self._probes().routes
            return router

        monkeypatch.setattr(app, "page_routes", with_probes)

    def start(self, with_users=True):
        logins = Logins(self.users, 8470) if with_users else None
        self._app = app.make_app(self.scans, Reviews([], self.scans.out, SILENT), SCANNER, logins)
        return self

    def client(self, token=None, url=LAB):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return TestClient(self._app, url, headers=headers, follow_redirects=False, raise_server_exceptions=False)

    def logged_in(self, name):
        client = self.client()
        assert client.post("/login", data={"token": self.tokens[name]}).status_code == 303
        return client

    def _probes(self):
        router = APIRouter()

        @router.get("/who")
        def who(request: Request):
            return reader_of(request)

        @router.post("/sign")
        def sign(request: Request):
            self.changes.append(person_of(request))
            return person_of(request)

        @router.post("/{folder}/unasked")
        def change_without_asking_who(folder: str):
            self.changes.append(folder)

        @router.get("/fault")
        def fail():
            raise ValueError("<b>odd</b>")

        return router


@pytest.fixture
def service(tmp_path, monkeypatch):
    with closing(OutputFolder(tmp_path / "out", SILENT)) as folder:
        folder.write_tables()
        running = Service(folder, monkeypatch)
        yield running
        running.scans.stop()


def refusal(answer):
    return answer.status_code, answer.json()["code"]


def test_a_login_leads_to_the_page_that_was_asked_for_and_names_the_person(service):
    http = service.start().client()
    login = http.get("/c%23%C3%A9.tif/report.html?place=3&token=old", headers=OPENING).headers["location"]
    assert "old" not in login
    assert 'type="password"' in http.get(login).text
    for wrong in ("", SCANNER, service.tokens["Ada"][:-1]):
        answer = http.post(login, data={"token": wrong})
        assert (answer.status_code, 'role="alert"' in answer.text, dict(http.cookies)) == (401, True, {})
    answer = http.post(login, data={"token": f" {service.tokens['Ada']}\n"})
    assert answer.headers["location"] == "/c%23%C3%A9.tif/report.html?place=3"
    assert {"httponly", "secure", "samesite=lax"} <= set(answer.headers["set-cookie"].split("; "))
    assert http.post("/sign").json() == http.get("/who").json() == {"name": "Ada", "has_own_token": True}
    assert service.client(service.tokens["Ben"]).post("/sign").json()["name"] == "Ben"


def test_a_login_leads_to_no_other_site_and_takes_no_large_body(service):
    http = service.start().client()
    form = {"token": service.tokens["Ada"]}
    for elsewhere in ("https://other.test/", "//other.test", "/\\other.test", "/\t/other.test", ""):
        assert http.post("/login", params={"next": elsewhere}, data=form).headers["location"] == "/"
    assert refusal(http.post("/login", content=bytes(5000))) == (413, "too-large")


def test_with_users_there_is_no_other_way_in(service):
    http = service.start().client()
    secret_path = guard.pages_path(SCANNER) + "/"
    for path in (secret_path, f"/?token={SCANNER}", f"/?token={service.tokens['Ada']}"):
        assert refusal(http.get(path)) == (401, "wrong-token")
        assert http.get(path, headers=OPENING).headers["location"] == "/login"
    for path in ("/health", "/metrics", "/openapi.json", "/scans/1", "/login/report.html"):
        assert refusal(http.get(path)) == (401, "wrong-token")
    assert "log in" in http.post("/sign").json()["message"]
    stored_hash = service.users.path.read_text().split('"token_sha256": "')[1][:64]
    assert refusal(service.client(stored_hash).get("/")) == (401, "wrong-token")


def test_the_scanner_scans_and_people_edit_but_neither_does_both(service):
    scanner = service.start().client(SCANNER)
    for path in ("/sign", "/a/unasked", "/scans/unasked"):
        assert refusal(scanner.post(path)) == (403, "not-a-person")
    assert (service.changes, scanner.get("/who").json()) == ([], None)
    assert refusal(scanner.delete("/scans/1")) == (404, "no-such-scan")
    for person in (service.logged_in("Ada"), service.client(service.tokens["Ben"])):
        assert refusal(person.post("/scans", json={})) == refusal(person.delete("/scans/1")) == (403, "not-the-scanner")
        assert person.post("/scans/unasked").status_code == 200


def test_a_withdrawn_token_ends_at_once_with_its_cookies_and_a_new_one_revives_none(service):
    service.start()
    adas = [service.logged_in("Ada"), service.client(service.tokens["Ada"])]
    ben = service.logged_in("Ben")
    assert [http.get("/").status_code for http in adas] == [200, 200]
    elsewhere = UsersFile(service.users.path)
    elsewhere.remove("Ada")
    new_token = elsewhere.add("Ada")
    assert [refusal(http.post("/sign")) for http in adas] == [(401, "wrong-token")] * 2
    assert [http.post("/sign").json()["name"] for http in (ben, service.client(new_token))] == ["Ben", "Ada"]


def test_a_login_ends_with_a_logout_or_its_time_and_a_copy_of_its_cookie_ends_too(service, monkeypatch):
    service.start()
    here = service.logged_in("Ada")
    other_desk = service.logged_in("Ada")
    copy = service.client()
    copy.cookies = dict(here.cookies)
    assert copy.get("/").status_code == 200
    assert here.post("/logout").headers["location"] == here.post("/logout").headers["location"] == "/login"
    assert [http.get("/").status_code for http in (here, copy, other_desk)] == [401, 401, 200]
    cookie = {"Cookie": "=".join(*other_desk.cookies.items())}
    now = time.time()
    for hours, status in ((11, 200), (13, 401)):
        monkeypatch.setattr(time, "time", lambda hours=hours: now + hours * 3600)
        assert here.get("/", headers=cookie).status_code == status


def test_while_the_users_file_is_damaged_nobody_is_let_in_but_the_scanner(service, caplog):
    ada = service.start().logged_in("Ada")
    sound = service.users.path.read_bytes()
    service.users.path.write_bytes(sound[:50])
    assert refusal(ada.get("/")) == refusal(ada.post("/login", data={"token": "x"})) == (503, "users-unreadable")
    assert ["damaged" in message for message in caplog.messages if "Nobody" in message] == [True]
    assert refusal(service.client(SCANNER).delete("/scans/1")) == (404, "no-such-scan")
    service.users.path.write_bytes(sound)
    assert ada.get("/").status_code == 200


def test_a_request_from_another_origin_changes_nothing(service):
    ada = service.start().logged_in("Ada")
    origins = ("https://lab.test:8471", "https://lab.test", "http://lab.test:8470", "https://other.test:8470", "null")
    foreign = [{"Origin": origin} for origin in origins] + [{"Sec-Fetch-Site": f"{s}-site"} for s in ("same", "cross")]
    for headers in foreign:
        for path in ("/sign", "/logout", "/login"):
            answer = ada.post(path, headers=headers, data={"token": service.tokens["Ben"]})
            assert refusal(answer) == (403, "wrong-origin")
        assert ada.get("/", headers=headers).status_code == 200
    assert service.changes == []
    for headers in ({"Origin": LAB}, {"Origin": "null", "Sec-Fetch-Site": "same-origin"}):
        assert ada.post("/sign", headers=headers).json()["name"] == "Ada"


def test_without_tls_the_host_must_be_loopback(service):
    plain = service.start().client(SCANNER, "http://127.0.0.1")
    hosts = {"127.0.0.1:1": 200, "LocalHost": 200, "[::1]:8470": 200, "[::1]": 200}
    hosts |= {"lab.test": 403, "127.0.0.1.test": 403, "localhost:1@lab.test": 403, "0.0.0.0": 403, "": 403}
    assert {host: plain.get("/", headers={"Host": host}).status_code for host in hosts} == hosts


def test_nobody_can_use_up_anothers_allowance(service, monkeypatch):
    service.start()
    monkeypatch.setattr(guard, "REQUESTS_PER_SECOND", 2)
    monkeypatch.setattr(guard, "time", type("Still", (), {"monotonic": lambda: 0}))
    stranger = service.client("wrong")
    for _ in range(3):
        assert stranger.get("/").status_code == stranger.post("/login", data={"token": "wrong"}).status_code == 401
    for http in (service.logged_in("Ada"), service.logged_in("Ben"), service.client(SCANNER)):
        assert [http.get("/who").status_code for _ in range(3)] == [200, 200, 429]


def test_without_users_the_account_edits_even_if_it_has_no_name(service, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: "lab")
    http = service.start(with_users=False).client(url="http://127.0.0.1")
    pages = guard.pages_path(SCANNER)
    assert http.post(f"{pages}/sign").json() == {"name": "lab", "has_own_token": False}
    assert http.get(f"{pages}/who").json()["name"] == "lab"
    assert refusal(http.post(f"{pages}/sign", headers={"Origin": "http://127.0.0.1:81"})) == (403, "wrong-origin")
    monkeypatch.setattr("getpass.getuser", lambda: {}["uid not found"])
    nameless = service.start(with_users=False).client(SCANNER, "http://127.0.0.1")
    assert nameless.post("/sign").json()["name"] == "unnamed account"


@pytest.mark.parametrize("with_users", [True, False])
def test_a_browser_that_is_refused_gets_a_page_with_a_way_on_and_a_script_gets_json(service, with_users):
    service.start(with_users)
    http = service.logged_in("Ada") if with_users else service.client(url="http://127.0.0.1")
    first_page = "/" if with_users else guard.pages_path(SCANNER) + "/"
    for path, status, words in [
        ("gone.tif/report.html", 404, "moved or deleted"),
        ("no/such/path/at/all/here", 404, "moved or deleted"),
        ("sign", 405, "cannot be shown"),
        ("fault", 500, "&lt;b&gt;odd&lt;/b&gt;"),
    ]:
        page = http.get(first_page + path, headers=OPENING)
        assert (page.status_code, words in page.text, f'href="{first_page}"' in page.text) == (status, True, True)
        assert page.headers["content-type"].startswith("text/html")
        assert http.get(first_page + path).json()["message"]
    assert refusal(service.client(SCANNER).get("/scans/1", headers=OPENING)) == (404, "no-such-scan")


def test_an_old_address_says_where_the_new_one_is_but_does_not_give_it(service):
    http = service.start(with_users=False).client(url="http://127.0.0.1")
    old = guard.pages_path("an-earlier-token")
    page = http.get(f"{old}/a.tif/report.html", headers=OPENING)
    assert (page.status_code, "printed last" in page.text, "/pages-" in page.text) == (401, True, False)
    assert "printed last" in http.post(f"{old}/a.tif/edits").json()["message"]
