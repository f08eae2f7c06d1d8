"""Reports as people paste them. A new form is a new pair of files in `forms/`; the answers are model-labelled."""

import html
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lab.triage.drafting import draft_from
from lab.triage.excerpts import read_excerpts
from lab.triage.report import triage
from tests.triage.reading import FORMS, ILLEGAL, SITE, facts, read, stack


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines()).encode()


DAMAGE = {
    "windows-line-ends": each_line(lambda line: f"{line}\r"),
    "powershell": lambda text: text.encode("utf-16"),
    "byte-order-mark": lambda text: text.encode("utf-8-sig"),
    "no-indentation": each_line(lambda line: re.sub(" +", " ", line).strip()),
    "indented": each_line(lambda line: f"    {line}"),
    "no-break-spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "double-spaced": each_line(lambda line: f"{line}\n"),
    "quoted": each_line(lambda line: f"> {line}"),
    "coloured": each_line(lambda line: f"\x1b[1;31m{line}\x1b[0m"),
    "escaped-html": lambda text: html.escape(text).encode(),
    "curly-quotes": lambda text: re.sub(r'"([^"\n]*)"', "\u201c\\1\u201d", text).encode(),
    "no-fences": lambda text: re.sub(r"```\w*", "", text).encode(),
}


def assert_answer(found, form):
    answer = json.loads(form.with_suffix(".json").read_bytes())
    keys = ("kind", "site_package", "python")
    assert {key: found[key] for key in keys} == {key: answer[key] for key in keys}
    assert {name: found["packages"].get(name) for name in answer["packages"]} == answer["packages"]
    assert not answer.get("not_packages", {}).items() & found["packages"].items()
    assert found["known"] == []


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form.stem)
def test_a_form_reads_as_its_answer_says(form):
    assert_answer(triage(read_excerpts(str(form))).as_json(), form)


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_forms_read_the_same_however_they_are_saved(damage, tmp_path):
    for form in FORMS:
        (tmp_path / "saved").write_bytes(DAMAGE[damage](form.read_text(encoding="utf-8")))
        assert_answer(triage(read_excerpts(str(tmp_path / "saved"))).as_json(), form)


PREFIXES = [
    "[rank{}]: ",
    "[default{}]:",
    "{}: ",
    "[1,{}]<stderr>:",
    "10.0.0.{}: ",
    "trainer-{}  | ",
    "\x1b[36m(Worker pid=7{}, ip=10.0.0.1)\x1b[0m ",
    "(VllmWorker rank=0 pid=9{}) ERROR 03-04 05:06:07 [executor.py:48] ",
    "[2026-01-02 03:04:05 TP{}] ",
    "2026-01-02T03:04:05.678+08:00 [rank{}]: ",
    # No table knows these two.
    "gpu-node{}.cluster: ",
    "<job 77 task {}> ",
]


@settings(max_examples=60)
@given(st.sampled_from(PREFIXES), st.permutations([0] * 7 + [1] * 7), st.booleans())
def test_ranks_are_sorted_out_however_they_mingle(prefix, turns, eaten):
    ranks = [
        iter(stack(ILLEGAL, "trl/a.py", "fla/b.py", prefix=prefix.format(0)).splitlines()),
        iter(
            stack(
                "RuntimeError: Connection reset by peer", "trl/a.py", "ray/c.py", prefix=prefix.format(1)
            ).splitlines()
        ),
    ]
    text = "\n".join([*(next(ranks[turn]) for turn in turns), next(ranks[1]), next(ranks[0])])
    failure = read(re.sub(" +", " ", text) if eaten else text).failure
    assert (failure.kind, [frame.package for frame in failure.frames]) == ("illegal-address", [None, "trl", "fla"])
    assert failure.frames[-1].source == "return inner(x)"


TRACE = stack(ILLEGAL, "peft/a.py", "fla/b.py")
SHAPES = {
    "one line": TRACE.replace("\n", " "),
    "one line with ranks": stack(ILLEGAL, "fla/b.py", prefix="[rank3]: ").replace("\n", " "),
    "in a JSON record": json.dumps({"level": "error", "text": TRACE}),
    "wrapped at 50 columns": "\n".join(line[at : at + 50] for line in TRACE.splitlines()[:-1] for at in (0, 50))
    + f"\n{ILLEGAL}",
    "after a progress bar": "7%|#   | 7/99 [00:01<00:09]" + stack(ILLEGAL, "fla/b.py", prefix="[rank1]: "),
    "with a clock on each line": "".join(f"#9 {n}.25 {line}\n" for n, line in enumerate(TRACE.splitlines())),
    "with no first line": TRACE.partition("\n")[2],
    "error first": f"{ILLEGAL}\n\nat\n\n" + TRACE.rpartition("RuntimeError")[0],
    "in inline code": f'` File "{SITE}/fla/b.py", line 2, in f\n    go()\n{ILLEGAL}`',
    "from a checkout": TRACE.replace(f"{SITE}/fla", "/src/flash-linear-attention/fla"),
    "from an egg": TRACE.replace("packages/fla", "packages/fla-0.1-py3.12.egg/fla"),
    "from Colab": f"[{SITE}/fla/b.py](https://localhost:8080/#) in f(x)\n     19 y = 1\n---> 20 go()\n\n{ILLEGAL}",
    "pytest's short form": f"___ test_a ___\nt.py:3: in a\n{SITE}/fla/b.py:2: in f\n    g()\nE   {ILLEGAL}",
    "from pytest": f"___ test_a ___\n    def f():\n>       g()\nE       {ILLEGAL}\n\n{SITE}/fla/b.py:2: RuntimeError",
    "from rich, wrapped": f"│ {SITE}/fl │\n│ a/b.py:20 in f    │\n│ ❱ 20 │   go()   │\n╰───╯\n{ILLEGAL}",
    "from Ray's driver": stack("ray.exceptions.RayTaskError(RuntimeError): ray::A.f() (pid=1, ip=10.0.0.1)", "ray/w.py")
    + TRACE.partition("\n")[2],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_traceback_is_found_in_any_shape(shape):
    found = facts(SHAPES[shape])
    assert (found["kind"], found["site_package"]) == ("illegal-address", "fla")


@pytest.mark.parametrize(
    ("file", "site"),
    [
        ("/code/verl-main/verl/models/transformers/patch.py", "verl"),
        ("/code/vllm/vllm/worker.py", "vllm"),
        ("/code/sglang/python/sglang/srt/a.py", "sglang"),
        ("flash_attn/flash_attn_interface.py", "flash_attn"),
        ("/code/flashinfer/tests/test_a.py", None),
        ("/home/me/vllm/my_script.py", None),
        ("/code/mine/datasets/images/load.py", None),
        ("/envs/vllm/lib/python3.12/asyncio/tasks.py", None),
        (f"{SITE}/torch/_ops.py", None),
    ],
)
def test_a_checkout_counts_as_its_package_and_a_namesake_folder_does_not(file, site):
    assert facts(f'File "{file}", line 1, in f\n  g()\nKeyError: 1')["site_package"] == site


LINES = sorted({line for form in FORMS for line in form.read_text(encoding="utf-8").splitlines()})


@settings(max_examples=80)
@given(
    st.lists(st.sampled_from(LINES) | st.text(st.characters(exclude_categories=["Cc", "Cs"]), max_size=9), max_size=30),
    st.sampled_from("\n "),
)
def test_any_jumble_gives_an_answer_and_a_script(lines, separator):
    report = read(separator.join(["A report", *lines]))
    assert json.loads(json.dumps(report.as_json()))["kind"] == (report.failure and report.failure.kind)
    compile(draft_from(report).text, "draft", "exec")
