"""Single files of a package's published releases. Nothing is installed, unpacked to disk or run."""

import io
import tarfile
import threading
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any
from urllib.parse import urljoin, urlsplit
from urllib.request import url2pathname

import requests
from pypi_simple import DistributionPackage
from requests.adapters import HTTPAdapter, Retry

from lab.environments.index import TIMEOUTS, PackageIndex, Release
from lab.environments.index_settings import index_settings
from lab.support.cache import content_key, recall, remember
from lab.support.errors import MachineFault

# New releases appear; published files never change.
LIST_SECONDS = 3600
# This takes one request for the table of contents of most wheels, and one for each file.
READ_AHEAD = 256 * 1024
# This limits an archive that must be fetched whole: a source archive, or a wheel on a server that ignores ranges.
LARGEST_DOWNLOAD = 50_000_000
LARGEST_SOURCE_FILE = 5_000_000


class Unreadable(Exception):
    """This release cannot be looked at. Others may be."""


@dataclass(frozen=True)
class Archive:
    """The wheel or source archive from which a release's files are read."""

    package: str
    version: str
    filename: str
    digest: str
    requires_python: str | None


class PublishedFiles:
    """Reads single files of published releases from the index, and caches them."""

    def __init__(self) -> None:
        self._settings = index_settings().indexes
        self._index = PackageIndex()
        self._one_page_at_a_time = threading.Lock()

    def archives(self, package: str) -> list[Archive]:
        """An archive for each release of a package, oldest first."""
        key = content_key(package, [index.url for index in self._settings])
        if (known := recall("published-releases", key)) is None:
            known = [asdict(_archive_of(package, release)) for release in self._index.releases(package)]
            remember("published-releases", key, known, seconds=LIST_SECONDS)
        return [Archive(**fields) for fields in known]

    def read(self, archive: Archive, paths: Collection[str]) -> dict[str, str]:
        """The text of those paths that the release has."""
        keys = {path: content_key(archive.filename, archive.digest, path) for path in paths}
        entries = {path: recall("published-files", key) for path, key in keys.items()}
        if missing := {path for path, entry in entries.items() if entry is None}:
            fetched = self._fetch(archive, missing)
            for path in missing:
                entries[path] = {"text": fetched.get(path)}
                remember("published-files", keys[path], entries[path])
        return {path: entry["text"] for path, entry in entries.items() if entry["text"] is not None}

    def _fetch(self, archive: Archive, paths: set[str]) -> dict[str, str]:
        try:
            with self._open(archive) as file:
                members = _from_zip if archive.filename.endswith((".whl", ".zip")) else _from_tar
                return {path: content.decode(errors="replace") for path, content in members(file, paths)}
        except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, NotImplementedError):
            raise Unreadable(f"{archive.filename} is damaged") from None

    @contextmanager
    def _open(self, archive: Archive) -> Iterator[IO[bytes]]:
        with self._one_page_at_a_time:
            releases = self._index.releases(archive.package)
        url = next((f.url for release in releases for f in release.files if f.filename == archive.filename), None)
        if url is None:
            raise Unreadable(f"{archive.filename} is no longer on the index")
        if urlsplit(url).scheme not in ("http", "https"):
            with self._in_folder_index(archive.package, url).open("rb") as file:
                yield file
            return
        with requests.Session() as session:
            retry = Retry(total=2, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
            session.mount(f"{urlsplit(url).scheme}://", HTTPAdapter(max_retries=retry))
            homes = (index for index in self._settings if index.serves(url))
            session.auth = next((index.credentials for index in homes), None)
            with io.BufferedReader(_RemoteFile(session, url, archive.filename), READ_AHEAD) as file:
                yield file

    def _in_folder_index(self, package: str, url: str) -> Path:
        addresses = (urlsplit(urljoin(f"{index.url}/{package}/", url)) for index in self._settings if index.url)
        paths = (Path(url2pathname(address.path)) for address in addresses if address.scheme in ("", "file"))
        if path := next((path for path in paths if path.is_file()), None):
            return path
        raise Unreadable(f"{url} is not in the index's folder")


def _archive_of(package: str, release: Release) -> Archive:
    def cost(file: DistributionPackage) -> tuple[bool, int]:
        # A release's Python files are the same in all its wheels.
        return file.package_type != "wheel", file.size or 0

    file = min(release.files, key=cost)
    digest = file.digests.get("sha256") or str((file.size, file.upload_time))
    return Archive(package, str(release.version), file.filename, digest, file.requires_python)


def _wanted_path(name: str, paths: set[str]) -> str | None:
    """A wheel has a package at its top; a source archive has it one or two folders down."""
    parts = name.split("/")
    depths = (0, 1, 2) if parts[1:2] in (["src"], ["python"], ["purelib"]) else (0, 1) if "-" in parts[0] else (0,)
    return next((path for depth in depths if (path := "/".join(parts[depth:])) in paths), None)


def _from_zip(file: IO[bytes], paths: set[str]) -> Iterator[tuple[str, bytes]]:
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if (path := _wanted_path(member.filename, paths)) and member.file_size <= LARGEST_SOURCE_FILE:
                yield path, archive.read(member)


def _from_tar(file: IO[bytes], paths: set[str]) -> Iterator[tuple[str, bytes]]:
    if file.seek(0, io.SEEK_END) > LARGEST_DOWNLOAD:
        raise Unreadable(f"its source archive is larger than {LARGEST_DOWNLOAD // 10**6} MB")
    file.seek(0)
    with tarfile.open(fileobj=io.BytesIO(file.read())) as archive:
        for member in archive:
            path = _wanted_path(member.name, paths) if member.isfile() and member.size <= LARGEST_SOURCE_FILE else None
            if path and (content := archive.extractfile(member)):
                yield path, content.read()


class _RemoteFile(io.RawIOBase):
    """Reads by HTTP ranges, so that a few files of a 900 MB wheel cost a megabyte."""

    def __init__(self, session: requests.Session, url: str, name: str) -> None:
        self._session, self._url, self._name = session, url, name
        self._position = 0
        self._tail, self._size = self._get(f"-{READ_AHEAD}")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readall(self) -> bytes:
        return self._take(self._size)

    def readinto(self, buffer: Any) -> int:
        content = self._take(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def _take(self, count: int) -> bytes:
        start, end, tail_start = self._position, self._position + count, self._size - len(self._tail)
        content = self._get(f"{start}-{min(end, tail_start) - 1}")[0] if start < tail_start else b""
        content += self._tail[max(0, start - tail_start) : max(0, end - tail_start)]
        self._position += len(content)
        return content

    def _get(self, span: str) -> tuple[bytes, int]:
        """Return the bytes of a range, and the size of the whole file."""
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        try:
            with self._session.get(self._url, headers=headers, stream=True, timeout=TIMEOUTS) as answer:
                if answer.status_code in (403, 404, 410, 416):
                    raise Unreadable(f"the index answers HTTP {answer.status_code} for {self._name}")
                answer.raise_for_status()
                if int(answer.headers.get("Content-Length", 0)) > LARGEST_DOWNLOAD:
                    raise Unreadable(f"the index serves {self._name} only whole, and it is too large for that")
                whole = answer.headers.get("Content-Range", "").rpartition("/")[2]
                return answer.content, int(whole) if whole.isdigit() else len(answer.content)
        except requests.RequestException as error:
            cause = f"HTTP {error.response.status_code}" if error.response is not None else "no answer"
            raise MachineFault(f"{self._name} cannot be fetched from the package index: {cause}.") from None
