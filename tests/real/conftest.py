import os

import pytest

from tests.user import User


@pytest.fixture(scope="session")
def real_user(tmp_path_factory):
    """Someone with this machine's index and uv cache. Test workers share one lab cache."""
    shared = (
        tmp_path_factory.getbasetemp().parent if "PYTEST_XDIST_WORKER" in os.environ else tmp_path_factory.getbasetemp()
    )
    variables = {**os.environ, "LAB_CACHE_DIR": str(shared / "real-cache"), "CUDA_VISIBLE_DEVICES": ""}
    return User(tmp_path_factory.mktemp("real"), variables)
