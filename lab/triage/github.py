"""An issue or a pull request with its comments, through GitHub's REST API."""

import os
import re
from typing import Any

import requests

from lab.support.errors import LabError, UsageError

_ADDRESS = re.compile(r"https?://(?:www\.)?github\.com/([\w.-]+/[\w.-]+)/(?:issues|pull)/(\d+)(?:[/?#].*)?")
# GitHub Actions and GitHub Enterprise name their server in this variable.
_SERVER = "GITHUB_API_URL"
_SECONDS = 30
_COMMENTS_ON_A_PAGE, MOST_PAGES = 100, 5


def issue_text(address: str) -> str:
    """The thread as a person would paste it: the title, the address, and each post under its author and its day."""
    if not (found := _ADDRESS.fullmatch(address)):
        raise UsageError(
            "The lab fetches only GitHub's issues and pull requests. Save this page's text, or paste it into `-`."
        )
    repository, number = found.groups()
    path = f"repos/{repository}/issues/{number}"
    try:
        issue = _get(path)
        posts = [f"{issue['title']}\nhttps://github.com/{repository}/issues/{number}\n{_post(issue, 'opened')}"]
        for page in range(1, MOST_PAGES + 1) if issue["comments"] else ():
            comments = _get(f"{path}/comments?per_page={_COMMENTS_ON_A_PAGE}&page={page}")
            posts += [_post(comment, "commented") for comment in comments]
            if len(comments) < _COMMENTS_ON_A_PAGE:
                break
    except (requests.JSONDecodeError, KeyError, TypeError):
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


def _get(path: str) -> Any:
    headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
    if token := os.environ.get("GH_TOKEN") or os.environ.get("GITHUB_TOKEN"):
        headers["Authorization"] = f"Bearer {token}"
    server = os.environ.get(_SERVER) or "https://api.github.com"
    response = requests.get(f"{server.rstrip('/')}/{path}", headers=headers, timeout=_SECONDS)
    if response.status_code in (404, 410):
        raise UsageError(f"GitHub has no {path.removeprefix('repos/')}. For a private repository, set GH_TOKEN.")
    if response.status_code in (403, 429):
        raise LabError("GitHub refused the request, most often for its limit on requests. Set GH_TOKEN, or wait.")
    if response.status_code == 401:
        raise LabError("GitHub did not accept the token in GH_TOKEN or GITHUB_TOKEN.")
    if not response.ok:
        raise LabError(f"GitHub's API answered with the status {response.status_code}. Try again later.")
    return response.json()
