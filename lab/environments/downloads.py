"""Wheels that are published outside any index."""

from pathlib import Path

from lab.support.cache import cached_folder, content_key, recall, remember
from lab.support.progress import Progress

# Makers add wheels to old releases now and then; a network comes back sooner.
ABSENT_SECONDS = 7 * 24 * 3600
UNREACHABLE_SECONDS = 600


class _Unavailable(Exception):
    pass


def download(url: str, progress: Progress) -> Path | None:
    """The cached file, or None if it cannot be had."""
    name, key = url.rpartition("/")[2], content_key(url)

    def fetch(folder: Path) -> None:
        import requests

        try:
            with requests.get(url, stream=True, timeout=(10, 60)) as answer, (folder / name).open("wb") as file:
                answer.raise_for_status()
                progress.stage(f"Downloading {name}")
                for chunk in answer.iter_content(1 << 20):
                    file.write(chunk)
        except requests.RequestException as error:
            absent = error.response is not None and error.response.status_code == 404
            progress.stage(f"There is no {name}" if absent else f"{url} cannot be reached")
            remember("absent-wheels", key, True, seconds=ABSENT_SECONDS if absent else UNREACHABLE_SECONDS)
            raise _Unavailable from None

    if recall("absent-wheels", key):
        return None
    try:
        with cached_folder("wheels", key, fetch, progress) as folder:
            return folder / name
    except _Unavailable:
        return None
