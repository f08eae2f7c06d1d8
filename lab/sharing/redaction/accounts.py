"""Finds email addresses, the names of buckets, and the ids of cloud accounts."""

import re
from collections.abc import Iterator

from lab.sharing.redaction.spans import Rule, escape_length, is_in_string_or_comment, line_before
from lab.support.fragments import Span

_DOMAIN = re.compile(r"(?:@|%40)(?:[^\W_][\w-]{0,62}\.){1,8}(?P<last>[A-Za-z]{2,24})(?![^\W_]|\(|\.\w)")
_MAILBOX = re.compile(r"\w(?:[\w.%+-]|'(?=\w)(?<=\w\w')|(?<=\bo)'|(?<=\bO)'){0,63}\Z")
# `logo@2x.png` is a file, and `x@w.weight` is a product of matrices.
_NO_DOMAIN = re.compile(r"py|so|png|jpe?g|svg|txt|log|json|ya?ml|pt|bin|git|whl|service|weight|bias|data|grad|m[TH]")

_NAME = r"(?P<it>[A-Za-z0-9][\w.-]{1,220}(?<!\.))"
_GIVEN = r"""\\?['"]?\]? {0,12}[:=] {0,3}\\?['"]?"""
_SCHEMES = "s3[an]?|gs|gcs|oss|cosn?|obs|tos|bos|r2|b2|az|azure|adl|abfss?|wasbs?|swift|minio|lakefs|oci"


def _label_before(word: str, domain: str) -> Rule:
    return word, rf"(?<![\w.-]){_NAME}\.(?:{domain})"


BUCKETS = (
    ("://", rf"(?i:{_SCHEMES})://(?:\[hidden\]@)?{_NAME}"),
    ("%3a%2f%2f", rf"(?i:(?:{_SCHEMES})%3a%2f%2f){_NAME}"),
    ("arn:", rf"arn:aws[\w-]{{0,12}}:s3:::{_NAME}"),
    ("acs:oss:", rf"acs:oss:[\w*-]{{0,30}}:[\d*]{{0,20}}:{_NAME}"),
    _label_before(".amazonaws.", r"s3(?:[.-][\w-]{1,30}){0,3}\.amazonaws\.com"),
    (".amazonaws.", rf"(?<![\w.-])s3(?:[.-][\w-]{{1,30}}){{0,3}}\.amazonaws\.com(?:\.cn)?(?::\d+)?/{_NAME}"),
    _label_before("storage.googleapis.", r"storage\.googleapis\.com"),
    (
        "storage.",
        r"(?<![\w.-])storage\.(?:googleapis|cloud\.google)\.com/"
        rf"(?:(?:download/|upload/)?storage/v1/b/)?{_NAME}",
    ),
    ("/buckets/", rf"projects/[\w-]{{1,40}}/buckets/{_NAME}"),
    _label_before(".core.", r"(?:blob|dfs|file|queue|table)\.core\.(?:windows\.net|chinacloudapi\.cn)"),
    (
        ".core.",
        r"\.(?:blob|dfs|file)\.core\.(?:windows\.net|chinacloudapi\.cn)/(?<!@)(?P<it>[a-z0-9][a-z0-9-]{2,62})",
    ),
    _label_before(".aliyuncs.", r"oss[\w-]{0,40}\.aliyuncs\.com"),
    _label_before(".myqcloud.", r"cos\.[\w-]{1,30}\.myqcloud\.com"),
    _label_before(".myhuaweicloud.", r"obs\.[\w-]{1,30}\.myhuaweicloud\.com"),
    _label_before(".r2.", r"r2\.cloudflarestorage\.com"),
    (".r2.", rf"\.r2\.cloudflarestorage\.com/{_NAME}"),
    # `bucket_size=25` and `bucket=bucket` are no names, so a bare value needs a hyphen, or a variable in capitals.
    ("bucket", rf"(?i:bucket(?:_?name)?){_GIVEN}(?<=['\"])(?=[a-z]){_NAME}"),
    ("bucket", rf"(?:BUCKET(?:_NAME)?=|--[\w-]{{0,20}}bucket(?:[_-]name)?[ =])(?=[a-z])(?!\w+://){_NAME}"),
    ("bucket", rf"(?i:bucket(?:_?name)?)(?: ?[:=] ?| ['\"]?|>)(?=[a-z0-9]{{1,60}}-\w)(?!\d+-\d){_NAME}"),
)
ACCOUNTS = (
    ("arn:", r"arn:aws[\w-]{0,12}:[\w-]{1,40}:[\w-]{0,30}:(?P<it>\d{12})(?!\d)"),
    ("acs:", r"acs:\w{1,20}:[\w*-]{0,30}:(?P<it>\d{10,20}):"),
    (".amazonaws.", r"\.amazonaws\.com/(?P<it>\d{12})(?!\d)"),
    ("sagemaker-", r"sagemaker-[a-z]{2}-[a-z]{4,12}-\d-(?P<it>\d{12})(?!\d)"),
    ("account", r"(?i:account(?:[ _-]?(?:id|number))?)[\s'\"\\:=>]{1,8}(?P<it>\d{12}|\d{4}-\d{4}-\d{4})(?!\d)"),
    ("ownerid", r"(?i:ownerid)[\s'\"\\:=>]{1,8}(?P<it>\d{12})(?!\d)"),
    ("account", rf"(?:AccountName|(?i:storage_account(?:_name)?)){_GIVEN}(?P<it>[a-z0-9]{{3,24}})(?![\w.(\[])"),
    (
        "projects/",
        r"(?:(?<![\w/.~-])|/v\d/|/v\d\w{5}/)projects/(?P<it>[a-z][a-z0-9-]{5,29}|\d{6,14})"
        r"(?=/(?:locations|zones|regions|global|topics|subscriptions|secrets|datasets|serviceAccounts|buckets)\b)",
    ),
    (
        "project",
        rf"(?i:(?:google_cloud|gcloud|gcp|cloudsdk_core)_project(?:_id)?){_GIVEN}(?P<it>[a-z][a-z0-9-]{{5,29}})\b",
    ),
    ("project", rf"(?i:project[_-]?id){_GIVEN}(?=[a-z0-9]{{1,29}}-)(?P<it>[a-z][a-z0-9-]{{5,29}})\b"),
    ("gcr.io/", r"gcr\.io/(?P<it>[a-z][a-z0-9-]{5,29})/"),
    (".pkg.dev/", r"\.pkg\.dev/(?P<it>[a-z][a-z0-9-]{5,29})/"),
    ("subscription", r"(?i:subscriptions?(?:[ _-]?id)?)[\s'\"\\:=/]{1,8}(?P<it>[0-9a-fA-F]{8}-[0-9a-fA-F-]{27})"),
    ("tenant", r"(?i:tenants?(?:[ _-]?id)?)[\s'\"\\:=/]{1,8}(?P<it>[0-9a-fA-F]{8}-[0-9a-fA-F-]{27})"),
)


def find_emails(text: str, *, is_python: bool) -> Iterator[Span]:
    for domain in _DOMAIN.finditer(text):
        before = line_before(text, domain.start(), 80)
        if not (mailbox := _MAILBOX.search(before)) or _NO_DOMAIN.fullmatch(domain["last"]):
            continue
        start = domain.start() - len(mailbox[0])
        start += escape_length(text, start)
        # `git@github.com` is part of a repository's address, and what follows a scheme is a login or a container.
        is_a_login = mailbox[0] == "git" or before.removesuffix(mailbox[0]).endswith("://")
        is_a_product = len(domain["last"]) > 3 and text.startswith(("@self.", "@torch."), domain.start())
        if not (is_a_login or is_a_product or (is_python and _is_code(text, start))):
            yield start, domain.end()


def _is_code(text: str, position: int) -> bool:
    """A line of a docstring has no quote of its own, but no product of matrices ends like a host."""
    is_a_host = re.match(r"\S+\.(com|org|net|edu|gov|io|ai|[a-z]{2})\b", text[position : position + 200]) is not None
    return not (is_a_host or is_in_string_or_comment(text, position))
