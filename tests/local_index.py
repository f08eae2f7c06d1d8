"""A package index on 127.0.0.1, with wheels made on the spot."""

import base64
import hashlib
import io
import json
import re
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def wheel_bytes(name, version, files, requires=(), tag="py3-none-any", metadata=""):
    info = f"{name.replace('-', '_')}-{version}.dist-info"
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}"
        + "".join(f"Requires-Dist: {requirement}\n" for requirement in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as wheel:
        for path, text in files.items():
            wheel.writestr(zipfile.ZipInfo(path, (2024, 1, 1, 0, 0, 0)), text)
    return buffer.getvalue()


class _Server(ThreadingHTTPServer):
    # uv opens dozens of connections at once, and one that is dropped waits seconds to try again.
    request_queue_size = 256


class LocalIndex:
    def __init__(self):
        self.projects = {}
        self.files = {}
        self.requests = []
        self.login = None
        self.ranges = False
        self.bytes_sent = 0
        self.before_answer = lambda path: None
        """May block, or return a status to answer with."""
        self._server = _Server(("127.0.0.1", 0), self._handler())
        self._server.handle_error = lambda *_: None  # Tests kill clients mid-answer.
        self.url = f"http://127.0.0.1:{self._server.server_port}/simple"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(
        self, name, version, code="", *, day="2024-01-01", requires=(), yanked=False, tag="py3-none-any",
        files=None, metadata="",
    ):  # fmt: skip
        module = name.replace("-", "_")
        files = files or {f"{module}/__init__.py": f"__version__ = {version!r}\n{code}"}
        content = wheel_bytes(name, version, files, requires, tag, metadata)
        self._publish(name, f"{module}-{version}-{tag}.whl", content, day, yanked)

    def add_source_that_fails(self, name, version, *, day="2024-01-01", error="no compiler here"):
        self.add_source(
            name, version, f"import os\ndef build_wheel(*a, **k):\n    raise RuntimeError(f{error!r})\n", day
        )

    def add_source(self, name, version, backend, day="2024-01-01", files=None):
        buffer = io.BytesIO()
        stem = f"{name.replace('-', '_')}-{version}"
        files = {
            **(files or {}),
            "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n',
            "backend.py": backend,
            "PKG-INFO": f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n",
        }
        with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
            for path, text in files.items():
                entry = tarfile.TarInfo(f"{stem}/{path}")
                entry.size = len(text)
                archive.addfile(entry, io.BytesIO(text.encode()))
        self._publish(name, f"{stem}.tar.gz", buffer.getvalue(), day, False)

    def _publish(self, name, filename, content, day, yanked):
        self.files[filename] = content
        entry = {"filename": filename, "url": f"/files/{filename}", "yanked": yanked, "size": len(content)}
        entry["hashes"] = {"sha256": hashlib.sha256(content).hexdigest()}
        if day:
            entry["upload-time"] = f"{day}T12:00:00Z"
        self.projects.setdefault(name, []).append(entry)

    def _answer(self, path, authorization, accept):
        self.requests.append(path)
        if self.login and authorization != f"Basic {base64.b64encode(self.login.encode()).decode()}":
            return 401, "text/plain", b""
        if status := self.before_answer(path):
            return status, "text/plain", b""
        name = path.rstrip("/").rpartition("/")[2]
        if path.startswith("/files/") and name in self.files:
            return 200, "application/octet-stream", self.files[name]
        if path.startswith("/simple/") and name in self.projects:
            if "json" not in accept:
                links = (f'<a href="{file["url"]}">{file["filename"]}</a>' for file in self.projects[name])
                return 200, "text/html", "".join(links).encode()
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": self.projects[name], "versions": []}
            return 200, "application/vnd.pypi.simple.v1+json", json.dumps(page).encode()
        return 404, "text/plain", b""

    def _handler(self):
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, kind, body = index._answer(
                    self.path, self.headers["Authorization"], self.headers["Accept"] or ""
                )
                span = re.fullmatch(r"bytes=(\d*)-(\d+)", self.headers["Range"] or "") if index.ranges else None
                self.send_response(206 if span else status)
                if span:
                    part = range(len(body))[
                        slice(int(span[1]), int(span[2]) + 1) if span[1] else slice(-int(span[2]), None)
                    ]
                    self.send_header("Content-Range", f"bytes {part[0]}-{part[-1]}/{len(body)}")
                    body = body[part.start : part.stop]
                index.bytes_sent += len(body)
                self.send_header("Content-Type", kind)
                self.send_header("Content-Length", str(len(body)))
                self.send_header("Cache-Control", "max-age=3600" if kind.endswith("octet-stream") else "no-cache")
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, *args):
                pass

        return Handler
