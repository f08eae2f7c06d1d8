"""`--index`, the header's [tool.uv], and packages that compile against torch."""

import json
import sys
from pathlib import Path

import pytest

from tests.local_index import LocalIndex
from tests.search.test_bisect import BUG, FINE, changes

pytestmark = pytest.mark.slow

NIGHTS = [f"2.11.0.dev2026010{day}+cu128" for day in (1, 2, 3)]
# It notes each build, and writes the version of the torch that it saw into its wheel.
COMPILER = """
import os, zipfile
def build_wheel(folder, *_, **__):
    import torch
    print(torch.__version__, file=open({log!r}, "a"))
    with zipfile.ZipFile(os.path.join(folder, "kernels-1.0-py3-none-any.whl"), "w") as wheel:
        wheel.writestr("kernels.py", f"BUILT_FOR = {{torch.__version__!r}}")
        wheel.writestr("kernels-1.0.dist-info/METADATA", "Metadata-Version: 2.1\\nName: kernels\\nVersion: 1.0\\n")
        wheel.writestr("kernels-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("kernels-1.0.dist-info/RECORD", "")
    return "kernels-1.0-py3-none-any.whl"
"""


@pytest.fixture
def nightlies(index):
    served = LocalIndex()
    index.add("torch", "2.10.0")
    for version, code in zip(NIGHTS, (FINE, FINE, BUG), strict=True):
        served.add(
            "torch",
            version,
            f"{code}\nclass version: cuda = None",
            day=None,
            requires=[f"triton==3.{version[-7]}.dev0"],
        )
        served.add("triton", f"3.{version[-7]}.dev0", day=None)
    served.add("torch", "2.11.0.dev20260102+cpu", BUG, day=None)
    yield served
    served.close()


def script_with(user, table, code, dependencies=()):
    header = ["/// script", f"dependencies = {json.dumps(dependencies)}", *table.splitlines(), "///"]
    return user.write("case.py", "".join(f"# {line}\n" for line in header) + code).name


def test_nightlies_on_a_private_index_without_upload_times(user, nightlies):
    nightlies.login = "me:index-password"
    search = ("bisect", "torch", NIGHTS[0], "latest", "--repro", user.script("import torch; torch.work()"), "--json")
    refused = user.lab(*search, "--index", nightlies.url)
    assert refused.code == 128
    assert "wants credentials" in refused["error"]
    answer = user.lab(*search, "--index", nightlies.url.replace("//", "//me:index-password@"))
    assert answer["versions"] == NIGHTS
    assert changes(answer, "moved") == [("broke", *NIGHTS[1:], {"triton": ["3.2.dev0", "3.3.dev0"]})]
    assert "could not be dated" in answer["notes"][0]
    stored = [*Path(answer["path"]).rglob("*"), *Path(user.variables["LAB_CACHE_DIR"]).rglob("*")]
    assert [file for file in stored if file.is_file() and b"index-password" in file.read_bytes()] == []


def test_a_dated_package_may_need_one_from_an_undated_index(user, index, nightlies):
    index.add("toy", "1.0", requires=["triton==3.1.dev0"])
    table = f'[[tool.uv.index]]\nurl = "{nightlies.url}"'
    answer = user.run(script_with(user, table, "import triton"), "--with", "toy==1.0")
    assert (answer["verdict"], answer["packages"]["triton"]) == ("clean", "3.1.dev0")


def test_an_explicit_index_supplies_only_its_sources_and_overrides_apply(user, index, nightlies):
    for version in ("1.0", "2.0"):
        index.add("triton", version)
    table = f"""[tool.uv]
override-dependencies = ["triton==1.0"]
sources = {{ torch = {{ index = "nightly" }} }}
index = [{{ name = "nightly", url = "{nightlies.url}", explicit = true }}]"""
    answer = user.run(script_with(user, table, "pass", [f"torch=={NIGHTS[0]}"]))
    assert answer["packages"] == {"torch": NIGHTS[0], "triton": "1.0"}


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("index-ulr = 'a'", "Did you mean index-url?"),
        ("index = 'a'", "index takes a list"),
        ("prerelease = 7", "refuses"),
    ],
)
def test_a_bad_table_is_refused(user, index, table, words):
    index.add("toy", "1.0")
    answer = user.run(script_with(user, f"[tool.uv]\n{table}", "pass", ["toy"]))
    assert answer.code == 129
    assert words in answer["error"]


def test_a_compiled_package_is_built_once_for_each_torch(user, index, tmp_path):
    index.add_source("kernels", "1.0", COMPILER.format(log=str(tmp_path / "builds")))
    for name, version in (("torch", "1.0"), ("torch", "2.0"), ("other", "1.0")):
        index.add(name, version)
    code = "import kernels, torch; assert kernels.BUILT_FOR == torch.__version__"
    script = script_with(user, '[tool.uv]\nno-build-isolation-package = ["kernels"]', code, ["kernels", "torch==1.0"])
    for change in ("torch==1.0", "torch==2.0", "other==1.0"):
        assert user.run(script, "--with", change)["reason"] == "the script ran to its end"
    assert (tmp_path / "builds").read_text().split() == ["1.0", "2.0"]


def test_no_checker_stands_in_where_an_undefined_symbol_is_expected(user):
    user.write("flash_attn_2_cuda.py", "raise ImportError('a.so: undefined symbol: _ZN3c105Error')")
    answer = user.run(
        user.script("import flash_attn_2_cuda"), "--python", sys.executable, "--expect", "undefined-symbol"
    )
    assert (answer["verdict"], answer["failure"]["kind"]) == ("reproduced", "undefined-symbol")
