"""A number or an index that the virtual GPU has made up never decides a verdict."""

import textwrap

import pytest

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("made-up-values")]

START = """\
import math, sys, torch
scores = torch.empty(2**28, device="cuda")[: 512 * 8].view(512, 8) * 2
loss = scores.mean()
"""
OVER_CAPACITY = """
experts = scores.topk(2).indices
slots = torch.nn.functional.one_hot(experts.flatten(), 8).cumsum(0).amax(0)
torch.zeros({capacity}, device="cuda")[slots - 1]
"""


def run(user, code, *options, **header):
    script = user.script(START + textwrap.dedent(code), dependencies=["torch==2.10.0", "numpy"], **header)
    return user.run(script, *options)


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def exhaustive(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


def test_a_logged_loss_is_clean_and_the_result_says_where(real_user):
    result = run(real_user, "print(f'{loss.item():.2f}')\nassert math.isfinite(loss.item())\n")
    assert result["verdict"] == "clean"
    assert result["reason"].endswith("some things went unchecked, such as the values of floats")
    assert "A made-up number stood in for a missing value at case.py:8, case.py:9." in result["unchecked"]
    assert result.file("run/stdout.log") == "0.75\n"


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("torch.testing.assert_close(scores, scores.clone())", "case.py:8 checks values that were not computed"),
        ("value = loss.item()\nif value > 0.1:\n    raise RuntimeError('diverged')", "made up a number at case.py:8"),
        ("torch.ones(9).cuda()[torch.tensor([int(loss.item() * 100)]).cuda()]", "comes and goes with numbers"),
        long("assert loss < 20", "checks values that were not computed"),
        long("value = loss.item()\nassert abs(value - 2.3) < 0.1", "made up a number"),
        long("sys.exit(int(loss.item() > 0))", "made up a number"),
        long("if loss.item() > 2:\n    torch.allclose(loss, loss)", "with another number case.py"),
        exhaustive("kept = loss.item()\nif kept > 2:\n    scores[torch.tensor([512]).cuda()]", "comes and goes with"),
        long("if loss.item() < 5:\n    scores @ scores", "comes and goes with numbers"),
        long("if loss.item() > 2:\n    scores[torch.tensor([512]).cuda()]", "comes and goes with numbers"),
        long("scores[:, 4:] = -math.inf\ntorch.ones(4).cuda()[scores.argmax(1)]", "comes and goes with numbers"),
        long("{}[scores.softmax(-1).multinomial(1).tolist()[0][0]]", "made up the indices of multinomial"),
    ],
)
def test_what_depends_on_a_made_up_value_is_untestable(real_user, code, words):
    result = run(real_user, code)
    assert result["verdict"] == "untestable"
    assert words in result["reason"]


@pytest.mark.parametrize(
    ("code", "passes"),
    [
        long("print(loss.item())\nraise ValueError('no such option')", 1),
        long("losses = [loss.item()]\nscores[torch.tensor([512]).cuda()]", 3),
    ],
)
def test_a_failure_that_does_not_depend_on_one_is_reproduced(real_user, code, passes):
    result = run(real_user, code)
    assert (result["verdict"], len(result["passes"])) == ("reproduced", passes)


@pytest.mark.long
def test_a_repro_of_a_wrong_result_is_not_clean_without_values(real_user):
    result = run(real_user, "print(loss.item())", "--expect=wrong-result")
    assert (result["verdict"], result["reason"]) == (
        "untestable",
        "the repro expects wrong-result, but some tensors had no values",
    )


@pytest.mark.parametrize(
    ("capacity", "verdict", "words"),
    [
        (256, "reproduced", "only with skewed routing: index 511"),
        long(64, "reproduced", "It failed with balanced routing"),
        long(1024, "clean", "Routing was tried both balanced and skewed."),
    ],
)
def test_routing_is_tried_balanced_and_skewed(real_user, capacity, verdict, words):
    result = run(real_user, OVER_CAPACITY.format(capacity=capacity))
    assert result["verdict"] == verdict
    assert any(words in text for text in (result["reason"], *result["notes"]))
    assert "Routing was made up for topk at case.py:9." in result["unchecked"]


def test_a_job_that_would_take_too_long_runs_without_values(real_user):
    code = "import torch\nx = torch.ones(16_000, 16_000, device='cuda')\nprint((x @ x @ x).sum().item())\n"
    result = real_user.run(real_user.script(code, dependencies=["torch==2.10.0", "numpy"]))
    assert (result["verdict"], result["reusable"]) == ("clean", True)
    assert "since that would take more than a quarter of the timeout" in result["unchecked"][0]


GUARD = "if loss.item() > 50:\n    {}\n"
FAULT = "if loss.item() > 2:\n    scores[torch.tensor([{}]).cuda()]\n"


def in_a_loop(code):
    return "for step in range(2):\n" + textwrap.indent(code, "    ")


@pytest.mark.parametrize(
    ("code", "verdict"),
    [
        long(GUARD.format("raise RuntimeError('diverged')") + FAULT.format(512), "untestable"),
        exhaustive(GUARD.format("sys.exit(0)") + FAULT.format(512), "untestable"),
        exhaustive(in_a_loop(FAULT.format("512 * step") + GUARD.format("sys.exit(1)")), "untestable"),
        exhaustive(in_a_loop(FAULT.format("512 * step") + "math.exp(10 * loss.item())\n"), "untestable"),
        exhaustive(in_a_loop(GUARD.format("raise RuntimeError('diverged')")), "clean"),
        exhaustive(GUARD.format("print('high')") + FAULT.format(0), "clean"),
    ],
)
def test_a_rerun_that_ends_early_has_not_checked_the_later_branches(real_user, code, verdict):
    result = run(real_user, code)
    assert (result["verdict"], "with another number" in result["reason"]) == (verdict, verdict == "untestable")


@pytest.mark.parametrize(
    ("load", "words"),
    [
        ("activity._seconds_spent = 1e6", "a quarter of the timeout"),
        ("host_memory._available_bytes = lambda: 0", "would not fit in this machine's RAM"),
    ],
    ids=["busy", "full"],
)
def test_a_run_that_dropped_its_values_under_load_is_not_reusable(real_user, load, words):
    code = f"""
        import torch
        torch.ones(1, device="cuda")
        from _lab_guest.reporting import activity
        from _lab_guest.torch_ops import host_memory
        {load}
        torch.empty(40 << 20, device="cuda").fill_(1)
    """
    result = real_user.run(real_user.script(code, dependencies=["torch==2.10.0", "numpy"]))
    assert (result["verdict"], words in result["unchecked"][0], result["reusable"]) == ("clean", True, False)
