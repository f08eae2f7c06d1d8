"""The requests that the lab sends to a server, tried on one that only imitates OpenAI's API."""

import json
import socket

import pytest

pytestmark = pytest.mark.slow

SERVER = """
    import json, os, socket, sys, threading, time
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    MODE, CONTEXT, STARTED = os.environ.get("MODE"), 300, time.monotonic()

    class Handler(BaseHTTPRequestHandler):
        def answer(self, status, content=None):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode() + b"\\n")

        def do_GET(self):
            if MODE == "other":
                return self.answer(404)
            if MODE == "key" and self.headers["Authorization"] != "Bearer open-sesame":
                return self.answer(401)
            if self.path == "/health":
                return self.answer(200 if time.monotonic() - STARTED > 0.6 else 503)
            self.answer(200, {"data": [{"id": "tiny", "max_model_len": CONTEXT}]})

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert time.monotonic() - STARTED > 0.6
            if MODE == "chat" and "chat" not in self.path:
                return self.answer(404)
            length = len(body.get("prompt") or body["messages"][0]["content"].split())
            if length + body["max_tokens"] > CONTEXT - 3:
                return self.answer(400)
            with open("requests.jsonl", "a") as log:
                log.write(json.dumps(body) + "\\n")
            if length > 200 and MODE == "crash":
                return crash.set(), time.sleep(60)
            if length > 200 and MODE == "quit":
                os._exit(0)
            self.answer(500, "out of order") if length > 200 and MODE == "error" else self.answer(200)

    class Server(ThreadingHTTPServer):
        request_queue_size, allow_reuse_port = 512, True

        def service_actions(self):
            if crash.is_set():
                raise IndexError("no such page")

    crash = threading.Event()
    if MODE == "client":
        threading.Thread(target=lambda: time.sleep(60), daemon=True).start()
    Server(("127.0.0.1", int(os.environ.get("PORT", 0))), Handler).serve_forever(0.05)
"""


def serve(user, mode="", *options, command="python server.py --max-num-seqs 12"):
    user.write("server.py", SERVER)
    return user.run("--command", command, "--device=cpu", f"--env=MODE={mode}", *options)


def requests_to(user):
    log = user.folder / "requests.jsonl"
    return list(map(json.loads, log.read_text().splitlines())) if log.exists() else []


def test_a_lone_server_gets_every_kind_of_request_and_is_stopped(user):
    run = serve(user)
    assert (run["verdict"], run["reason"]) == ("clean", "the server answered the lab's 5 kinds of request")
    requests = requests_to(user)
    prompts = [request["prompt"] for request in requests]
    assert len(prompts[0]) == 1
    assert [prompt[:149] for prompt in prompts[1:5]] == [prompts[1][:149]] * 4
    assert sorted(map(len, prompts[5:17])) == list(range(1, 13))
    assert requests[17]["stream"]
    assert len(prompts[-1]) == 294


@pytest.mark.parametrize("command", ["python server.py & wait", "python server.py 2>&1 | tee log"])
def test_a_shell_that_only_waits_for_it_changes_nothing(user, command):
    assert serve(user, command=command)["verdict"] == "clean"
    assert len(requests_to(user)) > 256


def test_a_script_that_becomes_a_server_gets_them_too(user):
    user.write("server.py", SERVER)
    run = user.run("server.py", "--backend=current", "--device=cpu", "--env=MODE=chat")
    assert run["verdict"] == "clean", run["reason"]
    assert all("messages" in request for request in requests_to(user))


def test_a_failure_names_its_request(user):
    run = serve(user, "crash")
    assert run["reason"] == "during the longest prompt, of 294 tokens, IndexError: no such page"
    assert (run["verdict"], run["failure"]["request"]) == ("reproduced", "the longest prompt, of 294 tokens")


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("error", 'the longest prompt, of 294 tokens with status 500: "out of order"'),
        ("quit", "during the longest prompt"),
        ("key", "wants an API key"),
    ],
)
def test_a_server_that_does_not_answer_them_all_is_never_clean(user, mode, words):
    run = serve(user, mode)
    assert (run["verdict"], words in run["reason"]) == ("untestable", True), run["reason"]


def test_the_key_in_its_command_is_used(user):
    assert serve(user, "key", command="python server.py --api-key=open-sesame")["verdict"] == "clean"


def test_a_command_with_a_client_of_its_own_is_left_alone(user):
    run = serve(user, command="python server.py & sleep 2; python -c pass; kill %1")
    assert (run["verdict"], requests_to(user)) == ("clean", [])


def test_a_client_in_the_background_gets_to_its_end_first(user):
    run = serve(user, command="(sleep 3; ls > seen-by-the-client) & python server.py --max-num-seqs 2")
    assert (run["verdict"], bool(requests_to(user))) == ("clean", True)
    assert "requests.jsonl" not in (user.folder / "seen-by-the-client").read_text()


@pytest.mark.parametrize(("mode", "words"), [("client", "may be its client"), ("other", "not OpenAI-compatible")])
def test_a_server_that_got_no_request_is_no_hang(user, mode, words):
    run = serve(user, mode, "--timeout=2")
    assert (run["verdict"], words in run["reason"], requests_to(user)) == ("untestable", True, [])


def test_nothing_is_sent_to_a_port_that_another_program_shares(user):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        run = serve(user, "", f"--env=PORT={other.getsockname()[1]}")
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
    assert (run["verdict"], "another program listens" in run["reason"]) == ("untestable", True)
