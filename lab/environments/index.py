"""A package's releases, with their upload times and yanks, from the simple API."""

import datetime
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import requests
from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import InvalidVersion, Version
from pypi_simple import PYPI_SIMPLE_ENDPOINT, DistributionPackage, NoSuchProjectError, ProjectPage, PyPISimple
from pypi_simple.errors import UnsupportedContentTypeError
from requests.adapters import HTTPAdapter, Retry

from lab.environments.index_settings import Index, index_settings
from lab.environments.uv_table import UvTable
from lab.support.errors import MachineFault, UsageError

# The seconds to connect, and to wait for the next bytes. A mirror may have to fetch the page before it can answer.
TIMEOUTS = (10, 120)
# How indexes and plain web servers title a listing, even an empty one.
_LISTING_TITLE = re.compile(
    rb"links for|index of|directory listing|simple index|pypi:repository-version", re.IGNORECASE
)


class NotAListing(MachineFault):
    """An index answered with some other page, such as a proxy's notice of maintenance or a login form."""

    def __init__(self, url: str, subject: str) -> None:
        super().__init__(
            f"The package index at {url} answers with a page that is no listing of {subject}. "
            "It may be down for maintenance, or a proxy may want you to log in. Try again when it is back."
        )


@dataclass(frozen=True)
class Release:
    """One version of a package, with its files."""

    version: Version
    files: tuple[DistributionPackage, ...]

    @property
    def yanked(self) -> bool:
        return all(file.is_yanked for file in self.files)

    def wheels_for(self, python: str) -> list[DistributionPackage]:
        return [file for file in self.files if _tags_of(file.filename) & _supported_tags(python)]

    def lacks_wheel_for(self, python: str) -> bool:
        """Whether it has wheels, but none for this Python."""
        return any(file.package_type == "wheel" for file in self.files) and not self.wheels_for(python)

    def has_wheel_that_supports(self, python: str) -> bool:
        with suppress(InvalidSpecifier):
            allowed = (SpecifierSet(file.requires_python or "") for file in self.files)
            return bool(self.wheels_for(python)) and any(python in each for each in allowed)
        return False

    def day(self, python: str) -> datetime.date | None:
        """When it could first be installed here; wheels for other Pythons may come years later."""
        times = [file.upload_time for file in self.wheels_for(python) or self.files if file.upload_time]
        return min(times).astimezone(datetime.UTC).date() if times else None


class PackageIndex:
    """The user's indexes. Each package's page is fetched once."""

    def __init__(self, table: UvTable | None = None) -> None:
        self._table = table or UvTable()
        self._indexes = (*self._table.indexes, *index_settings().indexes)
        self._releases: dict[str, list[Release]] = {}
        self.fetched_by_uv: set[str] = set()

    def fetch(self, packages: Iterable[str]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.releases, set(packages)))

    def releases(self, package: str) -> list[Release]:
        """Oldest version first; none if no index has the package."""
        if package not in self._releases:
            source = self._table.sources.get(package)
            pages = (_page(index, package) for index in ([Index(source)] if source else self._indexes))
            page = next(filter(None, pages), None)
            self._releases[package] = _releases_of([*(page.packages if page else ()), *self._linked(package)])
        return self._releases[package]

    def _linked(self, package: str) -> list[DistributionPackage]:
        pages = (_links_on(url) for url in self._table.find_links)
        return [file for page in pages for file in page if canonicalize_name(file.project or "") == package]

    def release(self, package: str, version: str) -> Release | None:
        try:
            wanted = SpecifierSet(f"=={Version(version)}", prereleases=True)
        except InvalidVersion:
            raise UsageError(f"{version!r} is not a version number.") from None
        return next((release for release in self.releases(package) if release.version in wanted), None)

    def download(self, file: DistributionPackage) -> bytes:
        """A file of a release, with the credentials of the index that serves it."""
        logins = (index.credentials for index in self._indexes if index.serves(file.url))
        return _content_of(file.url, next(filter(None, logins), None))

    def latest(self, package: str) -> Release:
        """The newest release that is not yanked: a final one, unless the package has none."""
        self.require(package)
        return max(self.releases(package), key=lambda r: (not r.yanked, not r.version.is_prerelease, r.version))

    def require(self, package: str, version: str | None = None) -> None:
        """Refuse a package or a version that does not exist."""
        known = [release.version for release in self.releases(package)]
        if not known:
            raise UsageError(f"The package index has no package named {package}.")
        if version is not None and self.release(package, version) is None:
            older = sum(other < Version(version) for other in known)
            nearest = ", ".join(map(str, known[max(0, older - 2) : older + 2]))
            raise UsageError(f"{package} has no version {version}. The nearest are {nearest}.")


@cache
def require_listing(package: str, extra_urls: tuple[str, ...]) -> None:
    """Raise NotAListing if the first index that has a page for this package has one that is no listing."""
    if os.environ.get("UV_OFFLINE"):
        return
    for index in (*map(Index, extra_urls), *index_settings().indexes):
        try:
            if _page(index, package):
                return
        except NotAListing:
            raise
        except MachineFault:
            continue  # Some indexes answer 403 for what they lack, and uv reports real outages itself.


def _page(index: Index, package: str) -> ProjectPage | None:
    url = index.url or PYPI_SIMPLE_ENDPOINT
    address = urlsplit(url)
    if address.scheme in ("", "file"):
        file = Path(url2pathname(address.path), package, "index.html")
        return ProjectPage.from_html(package, file.read_bytes(), file.absolute().as_uri()) if file.is_file() else None
    with requests.Session() as session:
        retry = Retry(total=2, backoff_factor=0.3, status_forcelist=(429, 500, 502, 503, 504))
        session.mount(f"{address.scheme}://", HTTPAdapter(max_retries=retry))
        answers: list[requests.Response] = []
        session.hooks["response"].append(lambda answer, **_: answers.append(answer))
        try:
            page = PyPISimple(url, auth=index.credentials, session=session).get_project_page(package, TIMEOUTS)
        except NoSuchProjectError:
            return None
        except (requests.RequestException, UnsupportedContentTypeError, ValueError) as error:
            if answers and answers[-1].status_code == 200 and isinstance(error, ValueError):
                raise NotAListing(url, package) from None
            raise MachineFault(_explain(url, error)) from None
    if not _is_listing(page, answers[-1].content):
        raise NotAListing(url, package)
    return page


def _is_listing(page: ProjectPage, content: bytes) -> bool:
    has_files = any(file.package_type for file in page.packages)
    if has_files or page.repository_version or _LISTING_TITLE.search(content):
        return True
    # A bare listing without files has no words at all.
    return bool(content) and not re.sub(rb"<[^<>]*>", b"", content).strip()


@cache
def _links_on(url: str) -> list[DistributionPackage]:
    """The files of a `find-links` folder or page."""
    path = Path(url2pathname(urlsplit(url).path))
    if url.startswith("file:") and path.is_dir():
        return ProjectPage.from_html(
            "", "".join(f'<a href="{f.as_uri()}">{f.name}</a>' for f in path.iterdir())
        ).packages
    content = _content_of(url)
    page = ProjectPage.from_html("", content)
    if not re.search(rb"\.(whl|tar\.gz|zip)", content) and not _is_listing(page, content):
        raise NotAListing(url, "packages")
    return page.packages


def _content_of(url: str, login: tuple[str, str] | None = None) -> bytes:
    try:
        if url.startswith("file:"):
            return Path(url2pathname(urlsplit(url).path)).read_bytes()
        answer = requests.get(url, auth=login, timeout=TIMEOUTS)
        answer.raise_for_status()
    except OSError as error:
        # The rest of a file's address may hold a token.
        raise MachineFault(_explain(urlsplit(url).hostname or url, error)) from None
    return answer.content


def _explain(url: str, error: Exception) -> str:
    if isinstance(error, requests.HTTPError) and error.response.status_code in (401, 403):
        status = error.response.status_code
        return f"The package index at {url} wants credentials (HTTP {status}). Put them in its address or in ~/.netrc."
    causes = {
        requests.exceptions.SSLError: "its certificate is not trusted",
        requests.Timeout: "it does not answer",
        requests.ConnectionError: "no connection",
        requests.exceptions.RetryError: "it answers with errors",
    }
    cause = next((text for kind, text in causes.items() if isinstance(error, kind)), str(error))
    return (
        f"The package index at {url} cannot be reached: {cause}. "
        "Check the network, and the index that uv or pip is set up for."
    )


def _releases_of(found: list[DistributionPackage]) -> list[Release]:
    files: dict[Version, list[DistributionPackage]] = defaultdict(list)
    for file in found:
        try:
            if file.package_type in ("wheel", "sdist"):
                files[Version(file.version or "")].append(file)
        except InvalidVersion:
            continue
    return [Release(version, tuple(files[version])) for version in sorted(files)]


def _tags_of(filename: str) -> frozenset[tags.Tag]:
    try:
        return parse_wheel_filename(filename)[3]
    except InvalidWheelFilename:
        return frozenset()


@cache
def _supported_tags(python: str) -> frozenset[tags.Tag]:
    version = Version(python).release[:2]
    name = f"cp{version[0]}{version[1]}"
    return frozenset({*tags.cpython_tags(version, abis=[name]), *tags.compatible_tags(version, name)})
