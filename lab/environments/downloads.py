"""Wheels that are published outside any index."""

import zipfile
from pathlib import Path

from lab.support.cache import cached_folder, content_key
from lab.support.progress import Progress

# Only this process remembers failures, since a proxy in trouble also answers 404.
_unavailable: set[str] = set()


class _Unavailable(Exception):
    pass


def download(url: str, progress: Progress) -> Path | None:
    """The cached wheel, or None if it cannot be had."""
    name = url.rpartition("/")[2]

    def is_whole(folder: Path) -> bool:
        return zipfile.is_zipfile(folder / name)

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
            raise _Unavailable(f"There is no {name}" if absent else f"{url} cannot be reached") from None
        if not is_whole(folder):
            raise _Unavailable(f"{url} answers with something that is not a wheel")

    if url in _unavailable:
        return None
    try:
        with cached_folder("wheels", content_key(url), fetch, progress, intact=is_whole) as folder:
            return folder / name
    except _Unavailable as why:
        progress.stage(str(why))
        _unavailable.add(url)
        return None
