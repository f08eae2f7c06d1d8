"""Pasted reports, drafted and run with no edit."""

import pytest

from tests.triage.reading import PASTES

pytestmark = [pytest.mark.real, pytest.mark.long, pytest.mark.xdist_group("pastes")]

OVERRUN = ("reproduced", "illegal-address")


def paste(name):
    (found,) = PASTES.glob(f"{name}*.txt")
    return found.read_text()


def run(user, report, *options):
    user.write("report.txt", report)
    # The real tests share a folder, and `lab new` never overwrites.
    (user.folder / "case.py").unlink(missing_ok=True)
    assert user.lab("new", "case.py", "--from", "report.txt").code == 0
    answer = user.run("case.py", *options)
    return answer["verdict"], answer["failure"] and answer["failure"]["kind"]


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("n09", ("reproduced", "wrong-result")),
        ("n13", OVERRUN),
        ("n15", OVERRUN),
        *(
            pytest.param(name, OVERRUN, marks=pytest.mark.exhaustive)
            for name in ("n01", "n02", "n03", "n04", "n05", "n07", "n08", "n14")
        ),
        *(pytest.param(name, ("untestable", None), marks=pytest.mark.exhaustive) for name in ("n10", "n11", "n12")),
    ],
)
def test_a_paste_gets_its_verdict(real_user, name, outcome):
    assert run(real_user, paste(name)) == outcome


def test_an_overrun_counts_for_the_nan_that_a_card_made_of_it(real_user):
    report = paste("n01").partition("RuntimeError")[0].replace("crashes", "returns NaN")
    assert run(real_user, report) == OVERRUN


def test_a_debug_print_of_a_fresh_buffer_does_not_confirm_a_report(real_user):
    report = """My kernel gives wrong results with torch 2.10.0: it should be 2 but I get 3.

```python
import torch
x = torch.ones(8, device="cuda")
y = torch.empty_like(x)
print("before", y)
y[:4] = 2 * x[:4]
print("after", y.cpu()[:4])
```"""
    assert run(real_user, report) == ("untestable", None)


def test_a_report_is_not_clean_without_a_card_but_its_mended_script_is(real_user):
    assert run(real_user, paste("n01").replace("100", "128")) == ("untestable", None)
    script = real_user.folder / "case.py"
    script.write_text(script.read_text().replace("BLOCK=64", "BLOCK=32"))
    assert real_user.run("case.py")["verdict"] == "clean"


def test_a_launch_through_wrap_triton_is_checked_with_shapes_only(real_user):
    code = paste("n01").split("```")[1].removeprefix("python")
    code = code.replace("double[", "torch.library.wrap_triton(double)[").replace("torch.cuda.synchronize()", "")
    table = 'environment = "cu128-torch2.10"\nshapes-only = true'
    assert (
        real_user.run(real_user.script(code, lab=table, expect='kind = "illegal-address"'))["verdict"] == "reproduced"
    )
