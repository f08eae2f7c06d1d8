"""A stand-in for the Hugging Face Hub on 127.0.0.1, which clients reach through HF_ENDPOINT.

It also has the few routes that ModelScope's clients call, for MODELSCOPE_ENDPOINT.
It serves the folders ROOT/OWNER/NAME. Only `make` needs torch and transformers.

    python -m tests.local_hub make ROOT Qwen/Qwen3.5-9B [--layers 4]
    python -m tests.local_hub serve ROOT [--port 8900] [--gated Qwen/Qwen3.5-9B]
"""

import argparse
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.hub_models import MODELS, make

_FILE = re.compile(r"/(?P<repo>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<path>.+)")
_API = re.compile(r"/api/models/(?P<repo>[^/]+/[^/]+)(/(?P<route>revision|tree)/(?P<revision>[^/]+)/?(?P<path>.*))?")
_MODELSCOPE = re.compile(r"/api/v1/models/(?P<repo>[^/]+/[^/]+)(?P<route>|/revisions|/repo|/repo/files)")
_CHUNK_BYTES = 1 << 20


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class LocalHub:
    TOKEN = "hf_local"
    """It opens the gated models."""

    def __init__(self, root, port=0):
        self.root = Path(root)
        self.gated = set()
        self.ranges = True
        self.lists_files = True
        """Without this there is no API, and only the files themselves are served."""
        self.requests = []
        self.bytes_sent = 0
        self._server = _Server(("127.0.0.1", port), _Handler)
        self._server.hub = self
        self._server.handle_error = lambda *_: None  # Clients hang up once they have read a header.
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def _etag(file):
    status = file.stat()
    return hashlib.sha256(f"{file} {status.st_size} {status.st_mtime_ns}".encode()).hexdigest()


def _checksum(file):
    """That of a large file is made up, since nobody should download it."""
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.stat().st_size < 1 << 28 else _etag(file)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, unquote(urlsplit(self.path).path)
        hub.requests.append(f"{self.command} {path}")
        asked = _FILE.fullmatch(path) or _MODELSCOPE.fullmatch(path) or (hub.lists_files and _API.fullmatch(path))
        if not asked or self.command not in ("GET", "HEAD"):
            return self._refuse(404, "")
        folder = hub.root / asked["repo"]
        if ".." in asked["repo"] or not folder.is_dir():
            return self._refuse(404 if asked.re is _MODELSCOPE else 401, "RepoNotFound")
        files = {str(file.relative_to(folder)): file for file in sorted(folder.rglob("*")) if file.is_file()}
        commit = hashlib.sha1("".join(map(_etag, files.values())).encode()).hexdigest()
        if asked.re is _MODELSCOPE:
            return self._answer_as_modelscope(asked["route"], files, commit)
        if asked["revision"] not in (None, "main", commit):
            return self._refuse(404, "RevisionNotFound")
        if asked.re is _API:
            return self._describe(asked, files, commit)
        token = self.headers["Authorization"]
        if asked["repo"] in hub.gated and token != f"Bearer {hub.TOKEN}":
            return self._refuse(403 if token else 401, "GatedRepo")
        if asked["path"] not in files:
            return self._refuse(404, "EntryNotFound", {"X-Repo-Commit": commit})
        return self._send_file(files[asked["path"]], commit)

    do_HEAD = do_POST = do_PUT = do_GET

    def _describe(self, asked, files, commit):
        sizes = {name: file.stat().st_size for name, file in files.items()}
        if asked["route"] != "tree":
            siblings = [{"rfilename": name, "size": size} for name, size in sizes.items()]
            about = {"id": asked["repo"], "modelId": asked["repo"], "sha": commit, "private": False, "tags": []}
            return self._send_json(200, {**about, "downloads": 0, "likes": 0, "siblings": siblings})
        inside = [name for name in files if not asked["path"] or name.startswith(f"{asked['path']}/")]
        if not inside:
            return self._refuse(404, "EntryNotFound")
        tree = [{"type": "file", "path": name, "size": sizes[name], "oid": _etag(files[name])[:40]} for name in inside]
        return self._send_json(200, tree)

    def _answer_as_modelscope(self, route, files, commit):
        if route == "/repo":
            name = dict(parse_qsl(urlsplit(self.path).query))["FilePath"]
            return self._send_file(files[name], commit) if name in files else self._refuse(404, "EntryNotFound")
        listed = [
            {"Name": file.name, "Path": name, "Type": "blob", "Size": file.stat().st_size, "Revision": commit}
            | {"Sha256": _checksum(file)}
            for name, file in files.items()
        ]
        revisions = {"Branches": [{"Revision": "master", "CreatedAt": 0}], "Tags": []}
        return self._send_json(200, {"Code": 200, "Success": True, "Data": {"Files": listed, "RevisionMap": revisions}})

    def _send_file(self, file, commit):
        size = file.stat().st_size
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "") if self.server.hub.ranges else None
        start, end = (int(span[1]), min(size, int(span[2] or size) + 1)) if span else (0, size)
        headers = {"X-Repo-Commit": commit, "ETag": f'"{_etag(file)}"'}
        headers |= {"Content-Range": f"bytes {start}-{end - 1}/{size}"} if span else {}
        self._start(206 if span else 200, end - start, headers)
        if self.command == "GET":
            with file.open("rb") as source:
                source.seek(start)
                for at in range(start, end, _CHUNK_BYTES):
                    self.server.hub.bytes_sent += self.wfile.write(source.read(min(_CHUNK_BYTES, end - at)))

    def _refuse(self, status, code, headers=None):
        self._send_json(status, {"error": code}, {"X-Error-Code": code, **(headers or {})})

    def _send_json(self, status, content, headers=None):
        body = json.dumps(content).encode()
        self._start(status, len(body), {"Content-Type": "application/json", **(headers or {})})
        if self.command != "HEAD":
            self.wfile.write(body)

    def _start(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": str(length), **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *args):
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    making, serving = commands.add_parser("make"), commands.add_parser("serve")
    making.add_argument("root", type=Path)
    making.add_argument("models", nargs="+", choices=MODELS)
    making.add_argument("--layers", type=int)
    serving.add_argument("root", type=Path)
    serving.add_argument("--port", type=int, default=0)
    serving.add_argument("--gated", nargs="*", default=[])
    given = parser.parse_args()
    if given.command == "make":
        for name in given.models:
            make(given.root / name, MODELS[name], given.layers)
        return
    hub = LocalHub(given.root, given.port)
    hub.gated = set(given.gated)
    print(hub.url, flush=True)
    threading.Event().wait()


if __name__ == "__main__":
    main()
