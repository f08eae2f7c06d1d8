"""Environments that have the same torch link to one copy of it, and each still behaves as a whole environment."""

import shutil
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TORCH = {
    "torch/__init__.py": "def launch():\n    import toy\n    print(toy.__version__)\n",
    "torch-1.0.dist-info/entry_points.txt": "[console_scripts]\ntorchrun = torch:launch\n",
}


@pytest.fixture(autouse=True)
def packages(index):
    index.add("nvidia-library", "1.0", files={"nvidia/library/__init__.py": ""})
    index.add("torch", "1.0", requires=["nvidia-library"], files=TORCH)
    index.add("toy", "1.0")
    index.add("toy", "2.0", files={"toy/__init__.py": "__version__ = '2.0'", "nvidia/extra/__init__.py": ""})


def run_with(user, version, code="import torch"):
    answer = user.run(user.script(code, dependencies=["torch==1.0", f"toy=={version}"]))
    assert answer["verdict"] == "clean", answer["reason"]
    return answer


def copies_of_torch(user):
    folders = Path(user.variables["LAB_CACHE_DIR"]).glob("venvs/*/lib/*/site-packages/torch")
    return [folder for folder in folders if not folder.is_symlink()]


def test_torch_is_installed_once_and_its_programs_see_each_environments_own_packages(user):
    for version in ("1.0", "2.0"):
        answer = run_with(user, version, "import subprocess; subprocess.run(['torchrun'], check=True)")
        assert answer.file("run/stdout.log") == f"{version}\n"
        assert answer["packages"] == {"nvidia-library": "1.0", "torch": "1.0", "toy": version}
    assert len(copies_of_torch(user)) == 1


def test_a_package_that_shares_a_folder_with_the_base_adds_nothing_to_other_environments(user):
    run_with(user, "2.0", "import nvidia.library, nvidia.extra")
    run_with(user, "1.0", "import importlib.util, nvidia.library; assert not importlib.util.find_spec('nvidia.extra')")


@pytest.mark.parametrize("damage", ["edited", "removed"])
def test_a_damaged_base_is_built_again(user, damage):
    run_with(user, "1.0")
    (torch,) = copies_of_torch(user)
    time.sleep(0.1)
    if damage == "edited":
        (torch / "__init__.py").write_text("1 / 0")
    else:
        shutil.rmtree(torch.parents[3])
    run_with(user, "1.0", "import torch; torch.launch()")
