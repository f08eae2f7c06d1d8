import pytest
from hypothesis import given
from hypothesis import strategies as st

from lab.failures.failure import Failure, Frame
from lab.failures.sameness import identity, is_same


def raised(message, function="work", line=1, package="toy", kind="exception"):
    frames = (Frame(file=f"/v{line}/toy/core.py", line=line, function=function, package=package),)
    return Failure(kind=kind, message=message, exception=message.partition(":")[0], site=package, frames=frames)


def checked(kernel):
    return Failure(kind="illegal-address", message="loads from offset 9", site="toy", kernel=kernel, found_by="checker")


BUG = raised("ValueError: the shape (2, 3) of /tmp/a/w.bin is wrong")


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (BUG, raised("ValueError: the shape (8, 16, 1e-3) of ~/x/w.pt is wrong", line=9), True),
        (BUG, raised("ValueError: the shape (2, 3) of w/a is wrong. Try a transpose."), True),
        (BUG, raised("ValueError: the dtype (2, 3) of /tmp/a/w.bin is wrong"), False),
        (BUG, raised("TypeError: the shape (2, 3) of /tmp/a/w.bin is wrong"), False),
        (BUG, raised(BUG.message, function="load"), False),
        (raised("KeyError: 'query'"), raised("KeyError: 'key'"), False),
        (raised("KeyError: my own words"), raised("KeyError: [hidden]"), True),
        (raised("AssertionError", package=None), raised("AssertionError", package=None, line=2), False),
        (checked("forward"), checked("backward"), False),
        (checked("forward"), raised("RuntimeError: CUDA error: illegal access", kind="illegal-address"), True),
        (checked("forward"), raised("RuntimeError: CUDA error", kind="illegal-address", package="other"), False),
    ],
)
def test_the_place_and_the_words_decide(one, other, same):
    assert (is_same(one, other), is_same(other, one)) == (same, same)


NUMBERS = st.integers().map(str) | st.floats().map(str) | st.integers(0).map(hex)
PATHS = st.from_regex(r"(/[a-z0-9_.-]{1,8}){1,4}", fullmatch=True)


@given(NUMBERS, PATHS, NUMBERS, PATHS)
def test_numbers_and_paths_never_matter(number, path, other_number, other_path):
    one = raised(f"ValueError: got {number} from {path} today")
    other = raised(f"ValueError: got {other_number} from {other_path} today")
    assert (is_same(one, other), identity(one)) == (True, identity(other))
