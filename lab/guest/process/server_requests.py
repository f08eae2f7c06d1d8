"""The fixed requests that the lab sends to an OpenAI-compatible server. They are the same in every run."""

from __future__ import annotations

import json
import random
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any

from ..protocol import RequestSent, Server
from ..reporting import send, unchecked

_USUAL_BATCH = 256
_USUAL_CONTEXT = 2048
# Longer than the blocks of a hybrid model's cache, so that it has one to share.
_LONGEST_PREFIX = 1200
_POLL_SECONDS = 0.5
# Every vocabulary has these.
_TOKENS = range(10, 110)
_SAMPLING = ({"temperature": 0}, {"temperature": 0.8, "top_p": 0.9}, {"temperature": 1, "frequency_penalty": 0.5})
_COMPLETIONS, _CHAT, _EMBEDDINGS = "/v1/completions", "/v1/chat/completions", "/v1/embeddings"


class RequestFailed(Exception):
    """The server has not done what was asked, so what the other requests would show is unknown."""


class _Refused(RequestFailed):
    """The server has turned the request down, which is its right."""


class Client:
    def __init__(self, server: Server, api_key: str | None, largest_batch: int | None) -> None:
        self._server, self._batch = server, largest_batch or _USUAL_BATCH
        self._headers = {
            "Content-Type": "application/json",
            **({"Authorization": f"Bearer {api_key}"} if api_key else {}),
        }
        self._model: dict[str, Any] = {}
        self._path = _COMPLETIONS
        self._sent: list[str] = []
        self._random = random.Random(0)

    def wait_until_ready(self) -> bool:
        """False if it is some other kind of server."""
        while True:
            with self._response("/v1/models") as models:
                status, content = models.status, models.read()
            if status in (401, 403):
                raise RequestFailed(
                    "the server wants an API key that is not in its command, so the lab sent no request"
                )
            if status < 500:
                break
            time.sleep(_POLL_SECONDS)
        try:
            self._model = json.loads(content)["data"][0]
        except (ValueError, LookupError, TypeError):
            return False
        while True:
            with self._response("/health") as health:
                if health.status != 503:
                    return True
            time.sleep(_POLL_SECONDS)

    def send_all(self) -> list[str]:
        """Returns the requests' names."""
        self._send_the_shortest()
        context = self._model.get("max_model_len")
        if not isinstance(context, int):
            unchecked(f"The server does not say how long a prompt may be, so none had over {_USUAL_CONTEXT:,} tokens.")
            context = _USUAL_CONTEXT
        prefix = self._tokens(min(context // 2, _LONGEST_PREFIX))
        self._begin(f"a shared prefix of {len(prefix):,} tokens")
        self._ask_at_once([prefix])
        self._ask_at_once([prefix, prefix + self._tokens(1), prefix[:-1] + self._tokens(min(context // 4, 40))])
        self._begin(f"a full batch of {self._batch:,} prompts")
        self._ask_at_once([self._tokens(1 + each % min(context // 2, 24)) for each in range(self._batch)])
        if self._path != _EMBEDDINGS:
            self._cancel_one(context)
        self._send_the_longest(context)
        return self._sent

    def _send_the_shortest(self) -> None:
        """This also finds out which kind of request the model takes."""
        self._begin("the shortest prompt")
        refusals = []
        for self._path in (_COMPLETIONS, _CHAT, _EMBEDDINGS):
            try:
                return self._ask(self._tokens(1))
            except _Refused as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def _cancel_one(self, context: int) -> None:
        self._begin("a cancelled request")
        body = self._body(self._tokens(3), min(context // 2, 64), stream=True)
        with self._response(self._path, body) as response:
            self._require_success(response)
            response.readline()
        # The server frees the request's memory at its next step.
        self._ask(self._tokens(3))

    def _send_the_longest(self, context: int) -> None:
        """Servers keep a few tokens back, and a chat's template takes some, so the prompt shrinks until it fits."""
        new_tokens, spare = 0 if self._path == _EMBEDDINGS else 2, 0
        while (length := context - new_tokens - spare) > context // 2:
            self._begin(f"the longest prompt, of {length:,} tokens")
            try:
                return self._ask(self._tokens(length), new_tokens)
            except _Refused as refusal:
                self._sent.pop()
                spare, last = max(1, 2 * spare), refusal
        raise last

    def _begin(self, name: str) -> None:
        self._sent.append(name)
        send(RequestSent(self._server.name, name))

    def _tokens(self, count: int) -> list[int]:
        return self._random.choices(_TOKENS, k=count)

    def _ask_at_once(self, prompts: Sequence[list[int]]) -> None:
        with ThreadPoolExecutor(len(prompts)) as pool:
            asked = [pool.submit(self._ask, each, **_SAMPLING[i % len(_SAMPLING)]) for i, each in enumerate(prompts)]
            for each in asked:
                each.result()

    def _ask(self, prompt: list[int], new_tokens: int = 4, **options: float) -> None:
        with self._response(self._path, self._body(prompt, new_tokens, **options)) as response:
            self._require_success(response)
            response.read()

    def _body(self, prompt: list[int], new_tokens: int, **options: float) -> dict[str, Any]:
        if self._path == _EMBEDDINGS:
            return {"model": self._model["id"], "input": prompt}
        body = {"model": self._model["id"], "max_tokens": new_tokens, "ignore_eos": True, **options}
        if self._path == _COMPLETIONS:
            return {**body, "prompt": prompt}
        # Most tokenizers make one token of a letter after a space.
        return {**body, "messages": [{"role": "user", "content": " ".join(chr(97 + each % 26) for each in prompt)}]}

    def _require_success(self, response: HTTPResponse) -> None:
        if response.status != 200:
            text = " ".join(response.read(300).decode(errors="replace").split())
            kind = _Refused if response.status < 500 or response.status == 501 else RequestFailed
            raise kind(f"the server answered {self._sent[-1]} with status {response.status}: {text}")

    @contextmanager
    def _response(self, path: str, body: dict[str, Any] | None = None) -> Iterator[HTTPResponse]:
        """`http.client` follows no redirect and uses no proxy, so nothing goes anywhere else."""
        try:
            with closing(HTTPConnection(self._server.host, self._server.port)) as connection:
                method, content = ("GET", None) if body is None else ("POST", json.dumps(body))
                connection.request(method, path, content, self._headers)
                with connection.getresponse() as response:
                    yield response
        except (OSError, HTTPException) as error:
            during = self._sent[-1] if self._sent else "the wait for it to be ready"
            raise RequestFailed(f"the server closed its connection during {during}") from error
