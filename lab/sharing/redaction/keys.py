"""Finds tokens, keys and passwords: by their own form, or by the name that they are given."""

import re
from collections.abc import Iterator

from lab.sharing.redaction.random_strings import looks_random
from lab.sharing.redaction.spans import is_in_string_or_comment, line_before, matches_of, starts_a_word
from lab.support.fragments import UUID, Span

_PREFIXED_TOKEN = re.compile(
    r"(?:hf_(?:oauth_)?|api_org_|gh[pousr]_|npm_|gsk_|r8_|xai-|pplx-|tgp_v1_|[sr]k_(?:live|test)_)"
    # A token that was cut short for display still gives a part away.
    r"(?:[A-Za-z0-9]{20,}|(?=[a-z0-9]{0,19}[A-Z])[A-Za-z0-9]{8,19}(?=…|\.\.\.))"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Z0-9])|dapi[0-9a-f]{32}"
    r"|(?:github_pat_|glpat-|xox[abprs]-|pypi-AgE|AIza|nvapi-|wandb_v1_|dckr_pat_|lsv2_|ya29\.)[\w-]{20,}"
    r"|eyJ[\w-]{8,200}\.eyJ[\w-]{8,8000}\.[\w-]{8,}"
)
# Words such as `task-` and `mask-` end like this prefix, so it must start a word.
_SK_TOKEN = re.compile(r"sk-(?=[\w-]{0,60}[\dA-Z])[\w-]{20}")
_REST_OF_TOKEN = re.compile(r"[\w-]*")
# With this length, a prefix marks a token even in the middle of a word.
_UNMISTAKABLE_LENGTH = 33

_FORMS = (
    (
        "private key",
        r"(?P<it>-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?:[\w\s+/=:,\\\"']|-(?!----)){0,20000}"
        r"(?:-----END[A-Z ]{1,50}-----)?)",
    ),
    ("bearer", r"(?i:bearer)(?: {1,3}|%20|\+)(?=[\w.~+/=-]{0,60}[\dA-Z])(?P<it>[\w.~+/=-]{12,})"),
    ("authorization", r"(?i:authorization[\\'\":=, b]{1,8}(?:basic|token|apikey|key) )(?P<it>[\w.~+/=:-]{8,})"),
    (
        "=",
        r"[?&](?i:(?:amp;)?(?:[\w-]{0,20}(?:token|signature|credential|password|secret|api_?key)|sig|key))"
        r"=(?P<it>[^\s&'\"\[\\{]{6,})",
    ),
    ("cookie", r"(?i:cookie)['\"]?: ['\"]?(?P<it>[\w.-]{1,60}=[^\n'\"\\]{8,})"),
    ("hooks", r"(?:hooks\.slack\.com/\w{1,20}|discord(?:app)?\.com/api/webhooks)/(?P<it>[\w/-]{16,})"),
    ("curl ", r"curl [^\n]{0,200}?(?<= )(?:-u|--user)[ =]?['\"]?[^\s:'\"]{1,80}:(?P<it>[^\s'\"$\[][^\s'\"]*)"),
    (" -p", r"(?:sshpass|login|mysql)(?: [^\n]{0,100}?)? -p ?['\"]?(?P<it>[^\s'\"$\[-][^\s'\"]{3,})"),
    ("auth", r"[aA]uth ?[=(] ?\(?['\"][^'\"\n]{1,80}['\"], ?['\"](?P<it>[^'\"\n\[][^'\"\n]{3,200})['\"]"),
    ("machine ", r"machine \S{1,200}\s{1,9}login \S{1,80}\s{1,9}password (?P<it>[^\s'\"\\\[]+)"),
    ("%3a%2f%2f", r"%3[Aa]%2[Ff]%2[Ff][\w.-]{1,80}%3[Aa](?P<it>[\w.%~-]{1,200}?)%40"),
    ("@", r":(?<=\w:)(?=[^\s@]{0,100}[\dA-Z])(?P<it>[\w!#$%^&*+.-]{6,100})@[\w-]{1,63}\.[a-z]{2}"),
    (":\\/\\/", r":\\/\\/(?P<it>[^\s/\"\[]{1,200})@"),
)

# The end of a name that may be a secret's. It is searched for in lower case.
_NAME_END = re.compile(
    r"(?:token|secret|pass(?:word|wd|phrase)?|pwd|key|credential|auth|pat|login)(?:s|[_-][a-z0-9]{1,12})?(?![a-z0-9])"
)
# What stands between a name and its value in code, command lines, JSON, tables and lists of arguments.
_GAP = re.compile(
    r"(?P<gap>(?:: ?(?:Optional\[str\]|(?:Secret)?[sS]tr(?: \| None)?)(?= ?=)|SecretStr\(|default ?=|--relogin|value:"
    r"|\bis\b|\.{2,}+|-{2,}+(?= )|%20|%3[DdAa]|%22|&quot;|\b[bfr](?=\\*['\"])|[\s'\"`\\\[\](:=,>|│┃]){1,200}+)"
    r"(?P<value>[^\s'\"`\\,;()\[\]{}<>|│┃]{4,500})"
)
_REST_OF_VALUE = re.compile(r"[^\s'\"`\\,;()\[\]{}<>|│┃]*")
# A password in quotes may hold spaces and any sign. Its name may be quoted too.
_QUOTED_VALUE = re.compile(
    r"(?:['\"]\]?)?[ ]{0,60}[:=] {0,9}(['\"])(?P<value>(?![\s),+%{\[])(?:(?!\1)[^\n\\]|\\.){4,200})\1"
)
# Under these names any value is a secret. Under others, such as `token` and `key`, only one that looks like a key is.
_SURELY_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase)|(db|sql|pg|redis|smtp|ssh|proxy|admin|user|root)[_-]?pass|pwd|secret"
    r"|(api|access|secret|private|license|auth|account|wandb)[_ -]?key"
    r"|(auth|access|api|hf|hub|github|gitlab|refresh|session|bearer|bot)[_-]?token)\Z"
)
# Under these, a value is a secret if it has both letters and digits.
_LIKELY_SECRET_NAME = re.compile(
    r"((?i:token)|[A-Z]_(KEY|PASS|AUTH)|(?i:(password|passwd|secret|secret_key|api_key)(_(?!file|path|dir|name)\w+)?))\Z"
)
_LETTERS_AND_DIGITS = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9!@#$%^&*+=-]{8,}")
_PLACEHOLDER = re.compile(
    r"(?i:none|null|true|false|empty|hidden|dummy|required|optional|string|bytes|not|unset|missing|invalid|incorrect)\W*"
    r"|[*.xX]+|\$(\w+|[{(].*)|%[s(].*|--?[a-z][a-z_-]*|[A-Z]+(_[A-Z]+)+"
)
_EXPRESSION = re.compile(r"[A-Za-z_]+(\.[A-Za-z_]\w*)+|[a-z_]*(key|token|secret|password|passwd|pwd)")


def find_tokens(text: str) -> Iterator[Span]:
    """Find the secrets that can be recognised by their own form, or by the words around them."""
    for found in _PREFIXED_TOKEN.finditer(text):
        if starts_a_word(text, found.start()) or len(found[0]) >= _UNMISTAKABLE_LENGTH or looks_random(found[0]):
            yield found.span()
    end = 0
    for found in _SK_TOKEN.finditer(text):
        if found.start() >= end and starts_a_word(text, found.start()):
            end = _end_of(_REST_OF_TOKEN, text, found.end())
            yield found.start(), end
    yield from (found.span("it") for found in matches_of(_FORMS, text))


def find_named_secrets(text: str, *, is_python: bool) -> Iterator[Span]:
    """Find the values whose names say that they are secrets. In Python a bare word is a variable, not a value."""
    # Unlike str.lower, this keeps every character in its place.
    lower_case = text.encode("ascii", "replace").lower().decode()
    end = 0
    for name in _NAME_END.finditer(lower_case):
        if name.start() >= end and (span := _secret_after(name, text, is_python)):
            end = span[1]
            yield span


def _secret_after(name: re.Match[str], text: str, is_python: bool) -> Span | None:
    whole_name = line_before(text, name.end(), 60)
    is_sure = _SURELY_SECRET_NAME.search(whole_name.lower()) is not None
    if is_sure and (quoted := _QUOTED_VALUE.match(text, name.end())) and _can_be_a_password(quoted["value"]):
        return quoted.span("value")
    found = _GAP.match(text, name.end())
    if found is None:
        return None
    gap, value, start = found["gap"], found["value"], found.start("value")
    is_bare = not gap.endswith(("'", '"'))
    is_variable = is_python and is_bare and not is_in_string_or_comment(text, start)
    if _looks_like_a_key(value) and not (is_variable and re.search(r"[_.]", value)):
        return start, _end_of(_REST_OF_VALUE, text, found.end())
    is_flag = re.search(r"--[\w-]+\Z", whole_name) is not None
    is_expression = is_bare and (_EXPRESSION.fullmatch(value) or text.startswith(("(", "["), found.end()))
    is_prose = gap == ": " and value.isalpha() and re.match(r" [a-z]+\b(?![:=])", text[found.end() : found.end() + 20])
    if is_variable or is_expression or is_prose or not _can_be_a_password(value):
        return None
    if _LIKELY_SECRET_NAME.search(whole_name) and _LETTERS_AND_DIGITS.fullmatch(value):
        # Such a value may also stand on the next line.
        is_secret = _assigns(whole_name, re.sub(r"\n\s*", "", gap), is_flag)
    else:
        is_secret = is_sure and _assigns(whole_name, gap, is_flag)
    return (start, _end_of(_REST_OF_VALUE, text, found.end())) if is_secret else None


def _assigns(name: str, gap: str, is_flag: bool) -> bool:
    """Whether the gap gives the name a value. In `wrong password for bob` it does not."""
    if is_flag:
        return re.fullmatch(r"[ =]+['\"]?|\\*['\"],\s*\\*['\"]|['\"], ?default ?= ?['\"]", gap) is not None
    if "\n" in gap:
        return False
    if "," in gap:
        # As in setdefault("API_KEY", "...").
        return re.search(r"[A-Z]_[A-Z]+\Z", name) is not None and gap in ('", "', "', '")
    return re.search(r"[:=│┃]|\.\.\.|\A>\Z", gap) is not None


def _can_be_a_password(value: str) -> bool:
    return not (_PLACEHOLDER.fullmatch(value) or value.startswith(("/", "~", "./", "<")) or "://" in value)


def _looks_like_a_key(value: str) -> bool:
    """Whether a value looks like a key. `[PAD]`, `next_token`, `12345` and `model.layers.0.mlp` do not."""
    if "://" in value or (value.startswith(("/", "~", "./")) and re.search(r"/[a-z_.-]{3,}/|\.\w{2,5}\Z", value)):
        return False
    if UUID.search(value) or (re.fullmatch(r"[\w+/=-]{16,}", value) and looks_random(value)):
        return True
    return any(
        looks_random(word) or len(re.findall(r"\d+", word)) > 2 or re.search(r"[A-Za-z]\d{4}", word)
        for word in re.findall(r"[A-Za-z0-9]{16,}", value)
    )


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position
