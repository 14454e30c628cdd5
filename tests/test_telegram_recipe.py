"""The script in docs/bot.md, against a local mock of the Telegram Bot API."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import tercet

[RECIPE] = re.findall(r"^```py\n(.*?)^```", (Path(__file__).parents[1] / "docs/bot.md").read_text("utf-8"), re.M | re.S)
TOKEN = "123:secret"


class MockApi(HTTPServer):
    """Telegram's `getUpdates` and `sendMessage`, and a chat model that replies with a burst."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), MockHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.updates, self.sent_messages, self.histories = [], [], []
        self.all_confirmed = threading.Event()

    def add_message(self, chat_id, kind="message", **fields):
        self.updates.append({"update_id": 500 + len(self.updates), kind: {"chat": {"id": chat_id}, **fields}})

    def handle_call(self, path, body):
        if path == f"/bot{TOKEN}/getUpdates":
            # An offset confirms the updates before it. The others are returned again.
            self.updates = [update for update in self.updates if update["update_id"] >= body["offset"]]
            if not self.updates:
                self.all_confirmed.set()
            return 200, {"ok": True, "result": self.updates[:3]}
        if path == f"/bot{TOKEN}/sendMessage" and 1 <= len(body["text"].strip()) <= 4096:
            self.sent_messages.append((body["chat_id"], body["text"]))
            return 200, {"ok": True, "result": {"text": body["text"]}}
        if path == "/v1/chat/completions" and (text := body["messages"][-1]["content"]) != "fail":
            self.histories.append([message["content"] for message in body["messages"]])
            return 200, {"choices": [{"message": {"role": "assistant", "content": f"ㅋㅋ\n\n{text}!"}}]}
        return 400, {"ok": False, "error_code": 400}


class MockHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.headers["Content-Type"] == "application/json"
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, response = self.server.handle_call(self.path, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())


@pytest.fixture
def api():
    with MockApi() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def run_recipe(api, tercet_url, allowed_chats):
    """Run the script until it has confirmed every update, and return its output."""
    variables = {"TELEGRAM_URL": api.url, "TELEGRAM_TOKEN": TOKEN, "TERCET_URL": tercet_url, "no_proxy": "127.0.0.1"}
    environment = os.environ | variables | {"ALLOWED_CHATS": allowed_chats}
    process = subprocess.Popen([sys.executable, "-c", RECIPE], env=environment, stdout=subprocess.PIPE, text=True)
    api.all_confirmed.wait(timeout=300)
    process.terminate()
    output, _ = process.communicate()
    assert api.all_confirmed.is_set()
    return output


def test_recipe_has_under_30_lines():
    assert len(RECIPE.splitlines()) < 30


def test_bursts_histories_and_allow_list(api):
    for chat_id, text in [(11, "/start"), (11, "one"), (1, "stranger"), (-22, "two"), (-22, "fail"), (11, "three")]:
        api.add_message(chat_id, text=text)
    api.add_message(11, photo=[])
    api.add_message(11, "edited_message", text="edited")
    output = run_recipe(api, api.url, "11 -22")
    expected_replies = [(11, "one!"), (-22, "two!"), (11, "three!")]
    assert api.sent_messages == [(chat_id, line) for chat_id, text in expected_replies for line in ("ㅋㅋ", text)]
    assert api.histories == [["one"], ["two"], ["one", "ㅋㅋ\n\none!", "three"]]
    assert output.splitlines() == ["Ignored chat 1", "Request failed: HTTP Error 400: Bad Request"]


def test_no_chat_is_allowed_by_default(api):
    api.add_message(11, text="one")
    assert run_recipe(api, api.url, "") == "Ignored chat 11\n" and not api.histories and not api.sent_messages


def test_served_bot_replies_to_each_message(api, chat_directory, tmp_path):
    api.add_message(11, text="where is the hammer?")
    api.add_message(11, text="do you like plums?")
    with tercet.Server([shutil.copytree(chat_directory, tmp_path / "my-bot")], port=0) as server:
        assert run_recipe(api, server.url, "11") == ""
    assert len(api.sent_messages) >= 2 and {chat_id for chat_id, _ in api.sent_messages} == {11}
