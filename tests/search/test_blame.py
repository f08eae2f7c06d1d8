import pytest

from tests.environments.test_overlays import own_python  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.long]

VERSION = "from importlib.metadata import version\n"


def locks(user, index, names, requires={}):  # noqa: B006
    for lock, number in (("good.txt", "1.0"), ("bad.txt", "2.0")):
        for name in names:
            index.add(name, number, requires=[text.format(number) for text in requires.get(name, ())])
        user.write(lock, "".join(f"{name}=={number}\n" for name in names))


def blame(user, code, *arguments):
    script = user.script(VERSION + code)
    return user.lab("blame", *(arguments or ("good.txt", "bad.txt")), "--repro", script, "--json")


def culprits(answer):
    return [culprit["package"] for culprit in answer["culprits"]]


def test_one_culprit_among_sixty_takes_about_ten_probes(user, index):
    locks(user, index, [f"p{number}" for number in range(60)])
    answer = blame(user, "assert version('p37') == '1.0'")
    assert answer["culprits"] == [{"package": "p37", "good": "1.0", "bad": "2.0"}]
    assert answer.stderr.count("\n  ") <= 10


def test_a_pair_is_found_and_replayed(user, index):
    locks(user, index, "abcde")
    answer = blame(user, "assert '1.0' in (version('b'), version('d'))")
    assert answer["answer"] == "Of 5 changes, b 1.0 → 2.0 and d 1.0 → 2.0 together bring it on."
    replayed = user.lab("replay", user.lab("pack", "--json")["path"], "--trust", "--json")
    assert (replayed["agrees"], culprits(replayed)) == (True, ["b", "d"])


def test_packages_move_together_where_they_must(user, index):
    locks(user, index, ["torch", "triton", "hub", "toy"], {"torch": ["triton=={}"], "toy": ["hub>={}"]})
    consistent = "assert version('torch') == version('triton') and version('hub') >= version('toy'), 'mixed up'\n"
    answer = blame(user, consistent + "if version('toy') == '2.0' == version('triton'): raise ValueError")
    assert (culprits(answer), [each["package"] for each in answer["along"]]) == (["torch", "toy", "triton"], ["hub"])
    assert {probe["verdict"] for probe in answer["probes"]} == {"clean", "reproduced"}


def test_a_mixture_without_a_verdict_blames_no_bystander(user, index):
    locks(user, index, "abcd")
    code = "if (version('b'), version('c')) == ('2.0', '1.0'): import not_there\nassert version('c') == '1.0'"
    assert culprits(blame(user, code)) == ["c"]


def test_results_serve_as_locks_over_the_users_own_python(user, index, own_python):  # noqa: F811
    locks(user, index, "ab")
    python, script = own_python("a==1.0", "b==1.0"), user.script("pass")
    good, bad = (user.run(script, *python, *more)["path"] for more in ([], ["--with", "a==2.0", "--with", "b==2.0"]))
    assert culprits(blame(user, "import a; assert a.__version__ == '1.0'", good, bad, *python)) == ["a"]


@pytest.mark.parametrize(
    ("places", "code", "words"),
    [
        (("good.txt", "good.txt"), "pass", "name the same packages"),
        (("bad.txt", "good.txt"), "assert version('a') == '1.0'", "Are the two swapped?"),
        (("good.txt", "bad.txt"), "assert False", "The good lock fails"),
    ],
)
def test_bad_usage(user, index, places, code, words):
    locks(user, index, "a")
    answer = blame(user, code, *places)
    assert (answer.code, user.stored_runs()) == (129, [])
    assert words in answer["error"]


def test_a_bad_lock_that_passes_is_no_answer(user, index):
    locks(user, index, "a")
    answer = blame(user, "pass")
    assert (answer.code, answer["culprits"]) == (125, [])
    assert "the bad lock is clean" in answer["answer"]
