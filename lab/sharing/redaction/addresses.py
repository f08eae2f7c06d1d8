"""Finds the addresses of private indexes and hosts, in URLs and outside them."""

import ipaddress
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from pypi_simple import PYPI_SIMPLE_ENDPOINT

from lab.environments.index_settings import index_settings
from lab.sharing.redaction.spans import escape_length, is_in_string_or_comment, line_before, matches_of, starts_a_word
from lab.support.fragments import Span

PRIVATE_HOST = "private.invalid"

_URL = re.compile(r"://(?:[^\s/@]{1,2000}@)?(?P<it>(?P<host>[\w.-]{1,255})[^\s'\"<>`),\\]{0,2000})")
_INDEX_OPTION = re.compile(r"(?i:index[_-]?url|find[_-]links|_INDEX|--index|indexes)[\s=:\"']{1,4}[a-z+]{3,12}\Z")
_PRIVATE_LABEL = r"(?:internal|intranet|intra|corp|local|localdomain|lan|svc|home\.arpa|ts\.net)"
_PRIVATE_NAME = re.compile(rf"(^|\.){_PRIVATE_LABEL}(\.|$)|artifactory|nexus|jfrog|codeartifact|\.dkr\.ecr\.")
_PUBLIC_INDEX = re.compile(
    r"(^|\.)(pytorch|nvidia|flashinfer|github)\.(org|com|ai)$|^" + str(urlsplit(PYPI_SIMPLE_ENDPOINT).hostname) + "$"
)

_IPV4 = re.compile(r"(?:10|172|192|100|169)(?:\.\d{1,3}){3}(?!\w|\.\d)")
_IPV6 = re.compile(r"f[cde][0-9a-f]{2}:[0-9a-f:]{2,40}(?![\w:])")
_IP_AS_NAME = re.compile(r"ip-(?:10|172|192)(?:-\d{1,3}){3}(?![\w-])(?:\.[a-z0-9.-]{1,60}\.internal)?")
_SHARED_BY_CARRIERS = ipaddress.ip_network("100.64.0.0/10")
# NVIDIA's libraries have versions such as 10.3.9.90.
_BEFORE_A_VERSION = re.compile(
    r"(?:[=<>~!]=|\b(?:v|(?:nvidia|(?:lib)?(?:cu(?:da|dnn|rand|fft|blas|solver|sparse)|nvinfer)|tensorrt|trt)[\w.-]*)"
    r"|version\w*)(?:[\s=:|│'\"(,>→-]|\d+\.[\d.]+|\b(?:is|and|to|from)\b)*+\Z",
    re.IGNORECASE,
)

_LAST_LABELS = re.compile(
    rf"\.(?:{_PRIVATE_LABEL}(?:\.[a-z0-9-]{{1,63}}){{0,4}}?(?:\.(?:com|net|org|io|ai|edu|gov|co|cloud|dev|[a-z]{{2}}))??"
    r"|jfrog\.io|dkr\.ecr\.[\w-]{1,30}\.amazonaws\.com)(?![\w(-]|\.\w)",
    re.IGNORECASE,
)
_FIRST_LABELS = re.compile(r"[A-Za-z0-9][\w.-]*\Z")
_HOST_ENDING = re.compile(rf"\.(?:{_PRIVATE_LABEL}|com|net|org|io|ai|edu|gov|cloud|co|uk|de|fr|cn|jp|ca|ch|in|us)\Z")
_BEFORE_A_HOST = re.compile(
    r"(?i:\bip|host(?:name)?|addr(?:ess)?|server|endpoint|proxy|node|resolve|connect\w* to|ssh|ping)"
    r"[\s'\"\\:=(\[,]{1,12}\Z|\w@\Z"
)
_BEFORE_A_MODULE = re.compile(r"(?:import|module(?: named)?|package|class|\bfrom|-m|attribute) ['\"]?\Z")
_AFTER_A_HOST = re.compile(r":\d{2,5}\b|['\"]?, (?:port=)?\d{2,5}\b|:/")

# Places where launchers and NCCL name the machines of a job, whatever those are called.
_MACHINE = r"(?P<it>[A-Za-z0-9][\w.-]{0,200}(?:\[[\d,-]{1,200}\])?)"
_MACHINES_OF_A_JOB = (
    ("nccl ", rf"(?<![\w.-]){_MACHINE}:\d{{1,9}}:\d{{1,9}} \[\d{{1,3}}\] (?:\S{{1,80}} )?NCCL "),
    ("onnect", rf"[cC]onnect(?:ing|ed)? to \[?(?![\w-]{{1,63}}\.){_MACHINE}\]?:\d"),
    ("addresses of (", rf"addresses of \({_MACHINE}, \d"),
    ("srun: ", rf"srun: error: {_MACHINE}: task"),
    (
        "",
        r"(?:MASTER_ADDR|master[_-]addr|rdzv[_-]endpoint|NODELIST|NODENAME|HOSTNAME|[hH]ostname|host(?= {2,9}:))"
        rf"(?:['\"]?\]? {{0,12}}[:=] {{0,3}}['\"]?|['\"], ['\"]| ){_MACHINE}(?![\w.(-])",
    ),
)


class Addresses:
    """Tells private addresses from public ones, from version numbers and from dotted module names."""

    def __init__(self, words_in_use: Collection[str]) -> None:
        self._indexes = {urlsplit(index.url).hostname for index in index_settings().indexes if index.url}
        self._versions = set(words_in_use)
        self._modules = {*words_in_use, *sys.stdlib_module_names, "self", "cls", "torch", "triton", "google", "jax"}

    def find_urls(self, text: str) -> Iterator[Span]:
        """Find the host and the path of each private URL."""
        for found in _URL.finditer(text):
            host = found["host"].lower()
            if host == PRIVATE_HOST or _PUBLIC_INDEX.search(host):
                continue
            is_index = _INDEX_OPTION.search(line_before(text, found.start())) or re.search(r"/simple\b", found["it"])
            # No public host has a name without a dot.
            is_on_this_network = re.match(r"[a-z][\w-]*[\d-][\w-]*:\d", found["it"])
            if is_index or is_on_this_network or self._is_private(host):
                yield found.span("it")

    def find_hosts(self, text: str, *, is_python: bool) -> Iterator[Span]:
        """Find private hosts outside URLs."""
        for host in self._indexes:
            if host and "." in host and self._is_private(host):
                yield from (found.span() for found in re.finditer(rf"{re.escape(host)}\b", text))
        yield from (found.span() for found in _IP_AS_NAME.finditer(text))
        for found in (*_IPV4.finditer(text), *_IPV6.finditer(text)):
            if self._is_private(found[0]) and self._stands_as_an_address(text, found):
                yield found.span()
        for ending in _LAST_LABELS.finditer(text):
            if beginning := _FIRST_LABELS.search(line_before(text, ending.start())):
                start = ending.start() - len(beginning[0])
                start += escape_length(text, start)
                is_attribute = is_python and not is_in_string_or_comment(text, start)
                if not is_attribute and self._stands_as_a_host(text, start, ending.end()):
                    yield start, ending.end()

    def find_machines_of_a_job(self, text: str, *, is_python: bool) -> Iterator[Span]:
        for found in matches_of(_MACHINES_OF_A_JOB, text):
            is_variable = is_python and not is_in_string_or_comment(text, found.start("it"))
            is_like_a_name = re.search(r"\w-\w|[a-z]\d|(\d+\.){3}|\.(com|net|org|edu)\Z", found["it"])
            if is_like_a_name and not is_variable and not _is_loopback(found["it"]):
                yield found.span("it")

    def _is_private(self, host: str) -> bool:
        # A script's own rendezvous on this machine is no secret, and it cannot run without it.
        if _is_loopback(host):
            return False
        with suppress(ValueError):
            address = ipaddress.ip_address(host)
            return address.is_private or address in _SHARED_BY_CARRIERS
        return not _PUBLIC_INDEX.search(host) and (host in self._indexes or bool(_PRIVATE_NAME.search(host)))

    def _stands_as_an_address(self, text: str, found: re.Match[str]) -> bool:
        before = line_before(text, found.start())
        if re.search(r"(\d|\.so)\.\Z", before) or not (starts_a_word(text, found.start()) or before.endswith("_")):
            return False
        if not found[0].startswith("10.") or _BEFORE_A_HOST.search(before) or _AFTER_A_HOST.match(text, found.end()):
            return True
        return found[0] not in self._versions and not _BEFORE_A_VERSION.search(before)

    def _stands_as_a_host(self, text: str, start: int, end: int) -> bool:
        name, before = text[start:end].lower(), line_before(text, start)
        if not _HOST_ENDING.search(name) or name.startswith(".") or _PUBLIC_INDEX.search(name):
            return False
        if _BEFORE_A_HOST.search(before) or _AFTER_A_HOST.match(text, end):
            return True
        # No module has a hyphen in its name, and no host an underscore.
        if "-" in name or re.search(r"\.(corp|intranet|localdomain|cluster\.local)\b", name):
            return True
        if "_" in name or name.endswith(".svc"):
            return False
        if name.partition(".")[0] in self._modules or _BEFORE_A_MODULE.search(before):
            return False
        return name.count(".") > 1 or re.search(r"\d\.|\.internal\Z", name) is not None


def _is_loopback(host: str) -> bool:
    return host in ("localhost", "localhost.localdomain", "0.0.0.0") or host.startswith("127.")


def is_reachable(url: str) -> bool:
    """Whether an address came through redaction whole."""
    return re.fullmatch(rf"https?://(?!{PRIVATE_HOST})[^\s\[]+", url) is not None
