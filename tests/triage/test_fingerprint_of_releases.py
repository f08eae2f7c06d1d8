"""Fingerprints against the real index."""

import pytest

from lab.support.progress import Progress
from lab.triage.report import with_fingerprints
from tests.triage.reading import ILLEGAL, SITE, read

pytestmark = pytest.mark.real


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LAB_CACHE_DIR", str(tmp_path))


def test_a_line_of_fla_tells_two_releases_apart():
    frame = f'File "{SITE}/fla/ops/utils/cumsum.py", line 268, in chunk_local_cumsum_scalar'
    report = read(f"fla-core==0.4.0\n{frame}\n    chunk_local_cumsum_scalar_kernel[grid](\n{ILLEGAL}")
    (found,) = with_fingerprints(report, Progress()).fingerprints
    assert "0.4.1" in found.candidates
    assert found.misfits == ("0.4.0",)
