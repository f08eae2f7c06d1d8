"""Which package `next` names after a kernel's fault. The kernel is made up; tests/repros has real ones."""

import pytest

from tests.cli.test_advice import rows

pytestmark = pytest.mark.slow

KERNEL = """
import sys, types

guest = next(name for name in sys.modules if name.endswith("guest.reporting")).rpartition(".")[0]
reporting, protocol = (sys.modules[f"{guest}.{name}"] for name in ("reporting", "protocol"))

class Tensor:
    def __init__(self, dtype="torch.int32"):
        self.dtype = dtype

sys.modules["torch"] = types.SimpleNamespace(Tensor=Tensor)

def attend(q, lengths=None, *, fault):
    reporting.send_once(protocol.KernelCalled("kernel", "attend"))
    if fault == "contract":
        reporting.found("illegal-address", "the lengths are too long", argument="lengths")
    if fault == "card":
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    reporting.found("illegal-address", "it overruns q", line=f"{__file__}:1", argument="q", wrapped=fault == "wrap")
"""
MODEL = """
from kernel import Tensor, attend

def forward(*, packs=False, **given):
    return attend(Tensor("torch.float32"), **given, **({"lengths": Tensor()} if packs else {}))

class Trainer:
    def train(self, **settings):
        batches = [self.collate()]
        self.step(batches[0], **settings)
"""
TUNER = """
import model

class Trainer(model.Trainer):
    def __init__(self, packs):
        self.packs = packs
    def collate(self):
        return {"lengths": model.Tensor()} if self.packs else {}
    def step(self, batch, **settings):
        model.forward(**batch, **settings)
"""


@pytest.mark.parametrize(
    ("call", "maker", "searched"),
    [
        ("tuner.Trainer(False).train(packs=True, fault='contract')", "model", ["model"]),
        ("tuner.Trainer(True).train(fault='contract')", "tuner", ["tuner"]),
        ("tuner.Trainer(True).train(fault='overrun')", "tuner", ["tuner", "kernel"]),
        ("tuner.Trainer(True).train(fault='card')", "tuner", ["tuner", "kernel"]),
        ("tuner.Trainer(True).train(fault='wrap')", "tuner", ["kernel"]),
        ("tuner.Trainer(False).train(fault='overrun')", None, ["kernel"]),
        ("lengths = kernel.Tensor(); kernel.attend(None, lengths, fault='overrun')", "__main__", ["kernel"]),
        ("lengths = kernel.Tensor(); kernel.attend(None, lengths, fault='contract')", "__main__", []),
    ],
)
def test_the_maker_of_a_bad_argument_is_suspected_before_the_kernel(user, index, call, maker, searched):
    for version in ("1.0", "2.0"):
        for name, code in (("kernel", KERNEL), ("model", MODEL), ("tuner", TUNER)):
            index.add(name, version, code)
    pins = ["kernel==1.0", "model==1.0", "tuner==1.0"]
    answer = user.lab("run", user.script(f"import kernel, tuner\n{call}", dependencies=pins))
    assert [step.split()[2] for step in rows(answer, "next") if step.startswith("lab bisect")] == searched
    assert user.lab("show", user.stored_runs()[-1], "--json")["failure"]["made_by"] == maker


@pytest.mark.parametrize(("expect", "first"), [('as-reported = "6a79ab38"', "tuner"), ("", "kernel")])
def test_only_a_drafts_suspects_gain_the_maker(user, index, expect, first):
    for version in ("1.0", "2.0"):
        for name, code in (("kernel", KERNEL), ("model", MODEL), ("tuner", TUNER)):
            index.add(name, version, code)
    header = f'suspects = ["kernel"]\n[tool.lab.expect]\nkind = "illegal-address"\n{expect}'
    code = "import tuner\ntuner.Trainer(True).train(fault='contract')"
    answer = user.lab("run", user.script(code, dependencies=["kernel==1.0", "model==1.0", "tuner==1.0"], lab=header))
    assert rows(answer, "next")[0].startswith(f"lab bisect {first} ")
