"""An issue or a pull request with its comments, through GitHub's REST API."""

import json
import os
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import requests

from lab.support.errors import LabError, UsageError
from lab.support.inputs import TooLarge

_ADDRESS = re.compile(
    r"(https?)://(?:www\.)?([\w.-]+(?::\d+)?)/([\w.-]+/[\w.-]+)/(?:issues|pull)/(\d+)(?:[/?#].*)?", re.I
)
_PUBLIC = "github.com"
# A page of comments is at most a quarter of this.
LARGEST_ANSWER = 100_000_000
_SECONDS = 30
_COMMENTS_ON_A_PAGE, MOST_PAGES = 100, 5


@dataclass(frozen=True)
class Server:
    """The API of the host that an address names, and the token that belongs to that host."""

    api: str
    token: str | None = field(repr=False)

    @classmethod
    def of(cls, scheme: str, host: str) -> "Server":
        """An address may be a stranger's, so a host gets a token only if the user's variables name it as theirs."""
        host, named = host.lower(), os.environ.get("GITHUB_API_URL", "").rstrip("/")
        # GitHub Actions sets the first variable, and users of `gh` set the second.
        api_host = urlsplit(named).netloc.lower()
        own_host = api_host.removeprefix("api.") or os.environ.get("GH_HOST", "").lower() or _PUBLIC
        if host != _PUBLIC and named and host in (own_host, api_host):
            api, own_host = named, host
        elif host == _PUBLIC or host.endswith(".ghe.com"):
            api = f"https://api.{host}"
        else:
            api = f"{'https' if host == own_host else scheme}://{host}/api/v3"
        names = [] if host == _PUBLIC else ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"]
        names = [*names, "GH_TOKEN", "GITHUB_TOKEN"] if host == own_host else []
        return cls(api, next(filter(None, (os.environ.get(name, "").strip() for name in names)), None))


def issue_text(address: str) -> str:
    """Fetch a thread as a person would paste it: its title, its address, and each post with its author and day."""
    if not (found := _ADDRESS.fullmatch(address)):
        raise UsageError(
            "The lab fetches only GitHub's issues and pull requests. Save this page's text, or paste it into `-`."
        )
    scheme, host, repository, number = found.groups()
    server = Server.of(scheme.lower(), host)
    path = f"repos/{repository}/issues/{number}"
    try:
        issue = _get(server, path)
        posts = [f"{issue['title']}\n{scheme}://{host}/{repository}/issues/{number}\n{_post(issue, 'opened')}"]
        for page in range(1, MOST_PAGES + 1) if issue["comments"] else ():
            comments = _get(server, f"{path}/comments?per_page={_COMMENTS_ON_A_PAGE}&page={page}")
            posts += [_post(comment, "commented") for comment in comments]
            if len(comments) < _COMMENTS_ON_A_PAGE:
                break
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise LabError(f"The answer for {address} is not an issue as GitHub's API gives one.") from None
    except requests.RequestException as error:
        raise LabError(
            f"GitHub's API cannot be reached ({type(error).__name__}). Save the page's text in a file."
        ) from None
    return "\n\n".join(posts)


def _post(post: dict[str, Any], verb: str) -> str:
    body = post["body"] or ""
    # GitHub closes a code block that a post leaves open.
    closing = "\n```" if len(re.findall(r"^\s*```+[ \w+-]*\r?$", body, re.MULTILINE)) % 2 else ""
    return f"{(post['user'] or {}).get('login', 'ghost')} {verb} on {post['created_at'][:10]}\n\n{body}{closing}"


def _get(server: Server, path: str) -> Any:
    headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
    if server.token:
        # requests drops this header when a redirect leads to another host or port, or from HTTPS to HTTP.
        headers["Authorization"] = f"Bearer {server.token}"
    with requests.get(f"{server.api}/{path}", headers=headers, timeout=_SECONDS, stream=True) as response:
        _check(response, path)
        content = bytearray()
        for chunk in response.iter_content(1 << 20):
            content += chunk
            if len(content) > LARGEST_ANSWER:
                raise TooLarge(f"The answer of {server.api}", LARGEST_ANSWER, "an issue")
    return json.loads(content)


def _check(response: requests.Response, path: str) -> None:
    if response.status_code in (404, 410):
        raise UsageError(
            f"GitHub has no {path.removeprefix('repos/')}. For a private repository, set GH_TOKEN, "
            "and on an Enterprise server also GH_HOST."
        )
    if response.status_code in (403, 429):
        raise LabError("GitHub refused the request, most often for its limit on requests. Set GH_TOKEN, or wait.")
    if response.status_code == 401:
        raise LabError("GitHub did not accept the token in GH_TOKEN or GITHUB_TOKEN.")
    if not response.ok:
        raise LabError(f"GitHub's API answered with the status {response.status_code}. Try again later.")
