"""A shrunk or grown script holds nothing of the user's, and fails for someone who has only the script."""

from pathlib import Path

import pytest

from tests.search.shrink.test_shrink import ENVIRONMENT
from tests.user import User

pytestmark = [pytest.mark.real, pytest.mark.long, pytest.mark.xdist_group("shrink")]

TOKEN = "hf_MadeUpMadeUpMadeUpMadeUpMadeUp1234"
PROJECT = """
    [project]
    name = "featurestore"
    version = "1.0"
    [build-system]
    requires = ["hatchling"]
    build-backend = "hatchling.build"
"""
PACKAGE = """
    import torch, triton, triton.language as tl

    def lookup(tables, ids, customer, token, mode, **tags):
        assert mode in ("rows", "columns")
        return torch.nn.functional.embedding(ids, tables[customer])

    def lookup_if_long(table, ids, customer):
        return torch.ops.aten.embedding(table, ids) if len(customer) > 15 else None

    @triton.jit
    def _fill(x, columns, BLOCK: tl.constexpr):
        lanes = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + tl.program_id(0) * columns + lanes, 1, mask=lanes < columns)

    def fill(x, customer, token, account):
        _fill[(x.size(0), triton.cdiv(x.size(1), 1024))](x, x.size(1), BLOCK=1024)
"""
MAIN = """
    import torch

    def step():
        torch.nn.functional.embedding(torch.tensor([3, 200]).cuda(), torch.randn(100, 16).cuda())

    step()
"""
START = """
    import os, torch, featurestore
    table, ids = torch.randn(100, 16, device="cuda"), torch.tensor([3, 123456789, 5], device="cuda")
    who, token = "Jane.Doe-1984-03-02", os.environ["HF_TOKEN"]
"""
OPTIONS = ("--with", "./pkg", "--env", "HF_TOKEN", "--json")


@pytest.fixture
def owner(real_user, tmp_path):
    user = User(tmp_path / "owner", {**real_user.variables, "HF_TOKEN": TOKEN})
    user.write("pkg/pyproject.toml", PROJECT)
    user.write("pkg/featurestore/__init__.py", PACKAGE)
    user.write("pkg/featurestore/train.py", MAIN)
    return user


def job(user, call):
    return user.script(f"{START}    {call}", dependencies=["numpy"], lab=ENVIRONMENT)


def is_private(script):
    return any(word in Path(script).read_text() for word in ("hf_", "MadeUp", "Jane", "123456789", "owner"))


def for_a_stranger(user, script):
    stranger = User(user.folder.with_name("stranger"), user.variables)
    return stranger.run(stranger.write("repro.py", Path(script).read_text()))


def test_a_script_has_the_packages_strings_and_none_of_the_users(owner):
    script = job(owner, 'featurestore.lookup({who: table}, ids, who, token, "rows", Jane=b"Jane")')
    answer = owner.lab("shrink", script, *OPTIONS)
    assert (answer["call"], answer["failed_runs"]) == ("lookup", 3), answer["reason"]
    assert not is_private(answer["path"])
    assert '"rows"' in Path(answer["path"]).read_text()
    assert "It fails with --with ./pkg" in answer["notes"][0]
    assert "/path/to/featurestore" in for_a_stranger(owner, answer["path"])["error"]


@pytest.mark.exhaustive
def test_a_string_that_the_failure_needs_is_written_only_with_real_values(owner):
    script = job(owner, "featurestore.lookup_if_long(table, ids, who)")
    refused = owner.lab("shrink", script, *OPTIONS)
    assert (refused["path"], "--real-values" in refused["reason"]) == (None, True), refused["reason"]
    assert '"Jane.Doe-1984-03-02"' in Path(owner.lab("shrink", script, "--real-values", *OPTIONS)["path"]).read_text()


def test_a_grown_script_has_the_settings_and_none_of_the_users_data(owner):
    script = job(owner, 'featurestore.fill(torch.empty(6, 3000, device="cuda").half(), who, token, 123456789)')
    answer = owner.lab("run", script, "--grow", "--env", "FLA_SOMETHING=1", *OPTIONS)
    grown = Path(answer["path"], answer["findings"][0]["script"])
    assert not is_private(grown)
    assert 'env = { FLA_SOMETHING = "1" }' in grown.read_text()


@pytest.mark.exhaustive
def test_a_job_may_be_an_installed_module(owner):
    code = "import subprocess, sys\nsys.exit(subprocess.call([sys.executable, '-m', 'featurestore.train']))"
    answer = owner.lab("shrink", owner.script(code, dependencies=["numpy"], lab=ENVIRONMENT), *OPTIONS)
    assert (answer["call"], answer["notes"]) == ("embedding", []), answer["reason"]
    assert for_a_stranger(owner, answer["path"])["verdict"] == "reproduced"


@pytest.mark.exhaustive
def test_an_installed_launcher_may_load_before_torch_does(owner):
    code = """
        import subprocess, sys

        def train():
            import torch
            from flash_attn import flash_attn_varlen_func
            q = torch.randn(32, 2, 64, device="cuda", dtype=torch.bfloat16)
            lengths = torch.tensor([0, 32, 96], device="cuda", dtype=torch.int32)
            flash_attn_varlen_func(q, q, q, lengths, lengths, 64, 64)

        if __name__ == "__main__":
            sys.exit(subprocess.call([sys.executable, "-m", "fire", __file__, "train"]))
    """
    script = owner.script(code, dependencies=["numpy", "flash-attn==2.8.3", "fire==0.7.1"], lab=ENVIRONMENT)
    answer = owner.lab("shrink", script, "--json")
    assert (answer["call"], answer["failed_runs"]) == ("flash_attn_varlen_func", 3), answer["reason"]


@pytest.mark.exhaustive
def test_the_header_has_the_variables_and_a_file_that_is_saved_meanwhile_stays(owner):
    code = """
        import torch, triton, triton.language as tl

        @triton.jit
        def scale(x, n, BLOCK: tl.constexpr):
            "Written for Jane."
            # Jane has short rows.
            i = tl.arange(0, BLOCK)
            tl.device_assert(n <= BLOCK, "the row does not fit")  # Ask Jane.
            tl.store(x + i, tl.load(x + i, i < n) * 2, i < n)

        open("repro.py", "w").write("# my own work")
        scale[(1,)](torch.ones(40, device="cuda"), 40, BLOCK=32)
    """
    script = owner.script(code, dependencies=["numpy"], lab=ENVIRONMENT)
    answer = owner.lab("shrink", script, "--env=TRITON_DEBUG=1", "--env=CUSTOMER=Jane", "-o", "repro.py", "--json")
    assert ((owner.folder / "repro.py").read_text(), Path(answer["path"]).name) == ("# my own work", "repro-2.py")
    assert not is_private(answer["path"])
    assert for_a_stranger(owner, answer["path"])["verdict"] == "reproduced"
