"""A draft's packages stay with the reporter's day, and give way to a search."""

import pytest

from tests.triage.reading import stack

pytestmark = pytest.mark.slow

BROKEN, MENDED = "def go():\n    raise KeyError('lost')", "def go():\n    pass"
REPORT = "```python\nimport peft\npeft.go()\n```\n" + stack("KeyError: 'lost'", "peft/__init__.py")


def packages(user, report, *options):
    user.write("report.txt", report)
    assert user.lab("new", "case.py", "--from", "report.txt").code == 0
    return user.run("case.py", "--device", "cpu", *options)["packages"]


def answer_to(user, report):
    user.write("report.txt", report)
    return user.lab("triage", "report.txt", "--run", "--trust", "--json")


@pytest.mark.parametrize("change", ["1.0", "3.0"])
def test_a_change_leaves_the_other_packages_on_the_reports_day(user, index, change):
    for version, day in (("1.0", "2023-01-01"), ("2.0", "2024-01-01"), ("3.0", "2025-01-01")):
        index.add("einops", version, day=day)
        index.add("peft", version, BROKEN, day=day, requires=["einops", "tqdm"])
        index.add("tqdm", version, day=day)
    found = packages(user, f"Opened on 2024-06-01\n{REPORT}", "--with", f"einops=={change}")
    assert found == {"einops": change, "peft": "2.0", "tqdm": "2.0"}


@pytest.mark.parametrize("stated", ["Opened on 2023-11-01", "torch 2.1.0, xformers 0.0.22, peft 2.1.0"])
def test_a_fallback_torch_moves_only_what_is_built_for_it(user, index, stated):
    index.add_source_that_fails("numpy", "0.9", day="2020-01-01")
    index.add("numpy", "1.0", day="2022-01-01")
    index.add("xformers", "0.0.13", day="2022-01-01", requires=["torch"])
    for torch, xformers, day in (("2.1.0", "0.0.22", "2023-10-01"), ("2.6.0", "0.0.29", "2025-01-29")):
        index.add("torch", torch, day=day)
        index.add("xformers", xformers, day=day, requires=[f"torch=={torch}"])
        index.add("peft", torch, BROKEN, day=day, requires=["einops"])
        index.add("einops", torch, day=day)
    found = packages(user, f"{stated}\n{REPORT.replace('import peft', 'import peft, xformers')}")
    assert (found["torch"], found["xformers"], found["einops"]) == ("2.6.0", "0.0.29", "2.1.0")


@pytest.mark.parametrize("imports", ["peft", "peft, einops"])
def test_a_helpers_version_is_used_but_does_not_block_the_search(user, index, imports):
    for version, day in (("0.6.0", "2023-01-01"), ("0.7.0", "2023-06-01"), ("0.8.0", "2024-06-01")):
        index.add("einops", version, day=day)
    index.add("peft", "0.1.0", BROKEN, day="2024-01-01", requires=["einops"])
    index.add("peft", "0.2.0", MENDED, day="2024-07-01", requires=["einops>=0.8"])
    answer = answer_to(user, f"peft 0.1.0, einops 0.6.0\n{REPORT.replace('import peft', f'import {imports}')}")
    assert answer["run"]["packages"] == {"einops": "0.6.0", "peft": "0.1.0"}
    assert [search["pin"] for search in answer["searches"]] == ["peft==0.2.0"]


def test_the_next_suspect_is_searched_when_the_first_shows_no_change(user, index):
    passing_on = "import timm\ndef go():\n    timm.go()"
    for version, day in (("1.0", "2024-01-01"), ("2.0", "2024-06-01")):
        index.add("peft", version, passing_on if version == "1.0" else MENDED, day=day, requires=["timm"])
        index.add("timm", version, BROKEN, day=day)
    answer = answer_to(user, "peft 1.0, timm 1.0\n" + REPORT.replace("KeyError", stack("KeyError", "timm/a.py")[:-1]))
    assert [(each["package"], each["pin"]) for each in answer["searches"]] == [("timm", None), ("peft", "peft==2.0")]
    assert "timm" not in answer["reply"].partition("It ran with")[2].partition("\n")[2]


@pytest.mark.parametrize("advice", ["Run `pip install einops`.", "This requires the einops library."])
def test_an_optional_package_that_the_run_asks_for_is_installed(user, index, advice):
    index.add("einops", "1.0")
    check = f"import importlib.util\nif not importlib.util.find_spec('einops'):\n    raise ImportError({advice!r})\n"
    index.add("peft", "0.1.0", check + BROKEN)
    answer = answer_to(user, REPORT)
    assert (answer["verdict"], answer["run"]["packages"]["einops"]) == ("reproduced", "1.0")


def test_a_report_of_no_release_is_also_tried_with_the_next_one(user, index):
    for month, code in enumerate((MENDED, BROKEN, MENDED), 1):
        index.add(
            "peft",
            f"0.{month}.0",
            code.replace("pass", "raise ValueError" if month == 1 else "pass"),
            day=f"2024-0{month}-01",
        )
    answer = answer_to(user, f"Opened on 2024-01-20\n{REPORT}")
    assert (answer["verdict"], answer["run"]["packages"]) == ("reproduced", {"peft": "0.2.0"})
    assert "Fixed between peft 0.2.0 and 0.3.0" in answer["reply"]
