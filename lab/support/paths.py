"""Where the lab's files are."""

import os
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries `repros/` and `docker/` inside the package; a checkout has them beside it.
_SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent

GUEST = _PACKAGE / "guest"
REPROS = _SHIPPED / "repros"
ENVIRONMENTS = _SHIPPED / "docker"
ANSWERS = _SHIPPED / "results" / "answers.json"


def cache_folder(name: str) -> Path:
    from platformdirs import user_cache_dir

    root = Path(os.environ.get("LAB_CACHE_DIR") or user_cache_dir("gpu-repro-lab"))
    folder = root.expanduser().absolute() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def runs_folder() -> Path:
    return Path.cwd() / "results" / "runs"
