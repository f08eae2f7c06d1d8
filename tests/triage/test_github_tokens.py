"""A token goes only to the host that it belongs to, and only when the address names that host."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from lab.environments.index_settings import Index
from lab.triage.github import Server, issue_text

ACTIONS = {"GITHUB_API_URL": "https://git.acme.example/api/v3"}


@pytest.fixture(autouse=True)
def token(monkeypatch):
    for name in ("GITHUB_API_URL", "GH_HOST", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("GH_TOKEN", "ours")


@pytest.mark.parametrize(
    ("variables", "address", "api", "sent"),
    [
        ({}, "http://GitHub.com", "https://api.github.com", "ours"),
        ({"GITHUB_API_URL": "https://api.github.com"}, "https://github.com", "https://api.github.com", "ours"),
        (ACTIONS, "https://github.com", "https://api.github.com", None),
        (ACTIONS, "http://git.acme.example", "https://git.acme.example/api/v3", "ours"),
        (ACTIONS, "https://git.acme.example:8443", "https://git.acme.example:8443/api/v3", None),
        ({"GITHUB_API_URL": "https://api.a.ghe.com"}, "https://a.ghe.com", "https://api.a.ghe.com", "ours"),
        ({"GH_HOST": "a.example", "GH_ENTERPRISE_TOKEN": "its"}, "http://a.example", "https://a.example/api/v3", "its"),
        ({"GH_ENTERPRISE_TOKEN": "its"}, "https://github.com.example", "https://github.com.example/api/v3", None),
    ],
)
def test_each_address_has_its_own_api_and_token(monkeypatch, variables, address, api, sent):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert Server.of(*address.split("://")) == Server(api, sent)


def test_a_redirect_keeps_the_token_only_on_the_same_server(monkeypatch):
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            seen.append(self.headers["Authorization"])
            onward = {"/repos/a/b/issues/1": "/renamed", "/renamed": f"http://127.0.0.1:{other.server_port}/moved"}
            self.send_response(301 if self.path in onward else 200)
            self.send_header("Location", onward.get(self.path, ""))
            self.end_headers()
            issue = {"title": "It fails", "user": None, "body": "", "created_at": "2024-02-10", "comments": 0}
            self.wfile.write(json.dumps(issue).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as own, ThreadingHTTPServer(("127.0.0.1", 0), Handler) as other:
        for server in (own, other):
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("GITHUB_API_URL", address := f"http://127.0.0.1:{own.server_port}")
        try:
            assert issue_text(f"{address}/a/b/issues/1").startswith("It fails")
        finally:
            own.shutdown()
            other.shutdown()
    assert seen == ["Bearer ours", "Bearer ours", None]


def test_an_indexs_password_goes_to_no_other_port_and_not_over_plain_http():
    index = Index("https://me@index.example/simple")
    files = ("https://index.example/a.whl", "http://index.example/a.whl", "https://index.example:8443/a.whl")
    assert list(map(index.serves, files)) == [True, False, False]
