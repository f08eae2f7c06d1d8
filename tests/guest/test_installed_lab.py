"""Users have the lab in site-packages, where the other tests have it in a checkout."""

import re
import shutil
from pathlib import Path

import pytest

import lab

pytestmark = pytest.mark.real


def test_a_finding_names_the_users_line_and_not_the_labs(real_user):
    site = real_user.folder / "lib" / "site-packages"
    checkout = Path(lab.__file__).parent.parent
    shutil.copytree(checkout / "lab", site / "lab")
    for name in ("docker", "repros"):
        (site / name).symlink_to(checkout / name)
    code = """\
        import torch
        x = torch.zeros(4, device="cuda")
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            x.add_(1)
        print(x.sum().item())
    """
    arguments = ("run", real_user.script(code), "--with=torch==2.10.0", "--with=numpy", "--backend=venv", "--json")
    answer = real_user.finish(real_user.start(*arguments, PYTHONPATH=str(site)))
    assert answer["failure"]["kind"] == "race"
    assert re.findall(r" at (\S+\.py:\d+)", answer["failure"]["message"]) == ["case.py:5", "case.py:6"]
