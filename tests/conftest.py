import os
import re

import pytest
from hypothesis import settings

from tests.local_index import LocalIndex
from tests.user import User

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def index():
    served = LocalIndex()
    yield served
    served.close()


@pytest.fixture
def user(tmp_path, index):
    """Someone with no GPU and empty caches, whose only index is the local one."""
    variables = {name: value for name, value in os.environ.items() if not re.match("UV_|PIP_|LAB_|DOCKER_", name)}
    variables |= {
        "LAB_CACHE_DIR": str(tmp_path / "cache"),
        "UV_CACHE_DIR": str(tmp_path / "uv"),
        "UV_DEFAULT_INDEX": index.url,
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_HTTP_RETRIES": "0",
        "XDG_CONFIG_HOME": str(tmp_path / "config"),
        "CUDA_VISIBLE_DEVICES": "",
    }
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    (tmp_path / "work").mkdir()
    return User(tmp_path / "work", variables)
