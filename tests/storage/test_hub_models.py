"""Publishing and loading by name, through the hub's own client and a mock hub on the loopback interface."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub.constants
import msgspec
import pytest
from pathspec import GitIgnoreSpec

import tercet
from tercet.cli import main
from tercet.cli.model_arguments import MODEL_PARAMETERS
from tercet.errors import ModelError, SettingError
from tercet.storage import Manifest, read_manifest, write_directory_atomically
from tercet.storage.hub import resolve_model

COMMIT = "1" * 40


class MockHubHandler(BaseHTTPRequestHandler):
    """The server's `repositories` maps a model's name to its files' contents by path."""

    def do_GET(self):
        self.server.paths.append(path := unquote(urlsplit(self.path).path))
        owner, name, action, *rest = path.removeprefix("/api/models").strip("/").split("/")
        if (files := self.server.repositories.get(f"{owner}/{name}")) is None:
            self.send_content({}, 404, {"X-Error-Code": "RepoNotFound"})
        elif action == "revision":
            self.send_content({"id": f"{owner}/{name}", "sha": COMMIT})
        elif action == "tree":
            entries = [{"path": p, "size": len(c), "oid": hashlib.sha1(c).hexdigest()} for p, c in files.items()]
            self.send_content([entry | {"type": "file"} for entry in entries])
        elif (content := files.get("/".join(rest[1:]))) is None:
            self.send_content({}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        else:
            self.send_content(content, 200, {"ETag": hashlib.sha1(content).hexdigest(), "X-Repo-Commit": COMMIT})

    do_HEAD = do_GET

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "/preupload/" in self.path:
            request = json.loads(body)
            patterns = GitIgnoreSpec.from_lines(request.get("gitIgnore", "").splitlines())
            for file in request["files"]:
                self.server.samples.append(base64.b64decode(file["sample"]))
                file |= {"uploadMode": "regular", "shouldIgnore": patterns.match_file(file["path"])}
            self.send_content(request)
        elif "/commit/" in self.path:
            name = "/".join(self.path.split("/")[3:5])
            files = [line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file"]
            self.server.repositories[name] = {file["path"]: base64.b64decode(file["content"]) for file in files}
            url = f"{huggingface_hub.constants.ENDPOINT}/{name}/commit/{COMMIT}"
            self.send_content({"commitUrl": url, "commitOid": COMMIT})
        else:  # the validation of a card
            self.send_content({})

    def send_content(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Content-Length": len(content)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TERCET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHubHandler) as server:
        server.repositories, server.paths, server.samples = {}, [], []
        url = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "ENDPOINT": url,
            "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(tmp_path / "hub-cache"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_XET": True,
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        }.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        huggingface_hub.close_session()  # a client reads `no_proxy` when it is created
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
        huggingface_hub.close_session()


def upload_model(directory, name):
    huggingface_hub.HfApi(token="mock").upload_folder(repo_id=name, folder_path=directory)


def test_uploaded_vectors_load_by_name_in_python_commands_and_the_server(hub, run_cli):
    tercet.WordVectors(["cat", "고양이", "saw"], [[1, 0], [1, 0.1], [0, 1]]).save("words")
    upload_model("words", "ann/pets")
    assert tercet.load("ann/pets").similar("cat")[0].word == "고양이"
    hub.paths.clear()
    assert run_cli("words", "similar", "ann/pets", "cat").stdout.startswith("고양이")
    run_cli("words", "align", "words", "ann/pets", "-o", "aligned")
    with tercet.Server(["ann/pets"], port=0) as server:
        assert list(server.registry.models) == ["pets"]
    assert hub.paths == []


def test_uploaded_bot_replies_and_omits_its_report(hub, chat_directory, answers, run_cli):
    upload_model(chat_directory, "ann/bot")
    assert (chat_directory / "report.html").exists() and "report.html" not in hub.repositories["ann/bot"]
    question, answer = next(iter(answers.items()))
    assert run_cli("chat", "reply", "ann/bot", question, "--decode", "greedy").stdout.strip() == answer
    assert tercet.ChatModel.load("ann/bot").recitation_guard is not None


def find_uploaded_texts(hub, texts):
    """Return those of `texts` that the hub has received, in a file or in the sample of an ignored file."""
    contents = [*hub.samples, *(content for files in hub.repositories.values() for content in files.values())]
    return [text for text in texts if any(text.encode() in content for content in contents)]


def test_upload_omits_chats_paths_and_speaker_which_local_training_retains(hub, chat_directory, write_jsonl, tmp_path):
    fact = "my sister adopted a greyhound from the shelter"
    records = [
        {"turns": [f"any news on day {day}?", f"{fact} zorblat"], "speakers": ["Kim", "지수"]} for day in range(30)
    ]
    file, mask_file = write_jsonl(tmp_path / "chats.jsonl", records), tmp_path / "terms.txt"
    mask_file.write_text("zorblat")
    options = {"max_steps": 2, "resume": True}
    first_options = options | {"from_model": chat_directory, "speaker": "지수", "mask": mask_file, "memory": True}
    manifest = tercet.train_chat(file, "bot", **first_options)
    assert (manifest.settings["speaker"], manifest.settings["mask"]) == (["지수"], str(mask_file))
    assert tercet.train_chat(file, "bot", **first_options) == manifest  # --resume recognizes the finished run

    upload_model("bot", "ann/bot")
    assert fact.encode() in Path("bot/memory/index.safetensors").read_bytes()
    assert find_uploaded_texts(hub, [fact, "지수", tmp_path.name, "terms.txt", str(chat_directory)]) == []
    expected_text = tercet.load("bot").reply(["any news?"], memory=False, decode="greedy").text
    assert tercet.load("ann/bot").reply(["any news?"], decode="greedy").text == expected_text

    continued = tercet.train_chat(file, "continued", from_model="bot", **options)
    assert (continued.settings["speaker"], continued.settings["mask"]) == (["지수"], str(mask_file))
    options["from_model"] = resolve_model("ann/bot")
    with pytest.raises(SettingError, match="Pass --speaker"):
        tercet.train_chat(file, "downloaded", **options)
    with pytest.raises(SettingError, match="Pass --mask"):
        tercet.train_chat(file, "downloaded", speaker="지수", **options)
    assert (
        tercet.train_chat(file, "downloaded", speaker="지수", disable_rules="term", **options).settings["mask"] is None
    )


def test_upload_omits_the_paths_of_a_nested_space_of_an_earlier_version(hub):
    space_manifest = Manifest("space", 2, {"encoder": "/home/ann/encoder", "decoder": "scratch-tiny"})
    with write_directory_atomically("model", Manifest("concepts", settings={"valid": "/home/ann/valid.txt"})) as path:
        (path / "space").mkdir()
        (path / "space/tercet.json").write_bytes(msgspec.json.encode(space_manifest))
    assert read_manifest("model/space", "space") == space_manifest
    upload_model("model", "ann/model")
    assert find_uploaded_texts(hub, ["/home/ann", "scratch-tiny"]) == ["scratch-tiny"]
    assert read_manifest(resolve_model("ann/model"), "concepts").settings == {"valid": "<private>"}


def test_partial_memory_and_corrupt_private_settings_are_rejected(tmp_path):
    with write_directory_atomically(tmp_path / "bot", Manifest("chat", settings={"speaker": ["Ann"]})) as directory:
        (directory / "memory").mkdir()
        (directory / "memory/index.safetensors").write_text("chats")
    (tmp_path / "bot/memory/index.safetensors").unlink()
    with pytest.raises(ModelError, match="missing or corrupt"):
        read_manifest(tmp_path / "bot", "chat")
    (tmp_path / "bot/tercet.private.json").write_text("{")
    with pytest.raises(ModelError, match=r"tercet\.private\.json is corrupt"):
        read_manifest(tmp_path / "bot")


@pytest.mark.parametrize("name", ["my-bto", "models/my-bto", "./ann/bot", "../bot", "/ann/bot", "a/b/c", "철수/bot"])
def test_mistyped_path_is_not_sent_to_the_hub(hub, run_cli, name):
    Path("models").mkdir()
    for load_model in (tercet.load, tercet.ChatModel.load):
        with pytest.raises(ModelError, match="does not exist"):
            load_model(name)
    for command in (["chat", "reply", name, "hi"], ["words", "similar", name, "hi"], ["serve", name, "--port", 0]):
        assert "does not exist" in run_cli(*command, should_succeed=False).stderr
    assert hub.paths == []


def test_path_object_is_never_a_hub_name_and_unknown_name_is_reported(hub):
    with pytest.raises(ModelError, match="does not exist"):
        tercet.load(Path("ann/bot"))
    assert hub.paths == []
    with pytest.raises(ModelError, match=r"(?s)does not exist locally.*model hub.*404"):
        tercet.load("ann/bot")


def test_other_model_is_not_downloaded_as_a_tercet_model(hub):
    hub.repositories["ann/other"] = {"config.json": b"{}", "model.safetensors": b"weights"}
    with pytest.raises(ModelError, match=r"has no tercet\.json"):
        tercet.load("ann/other")
    assert not any(path.endswith("safetensors") for path in hub.paths)


def test_every_model_argument_accepts_a_hub_name():
    commands, parameters = [main.commands[name] for name in main.commands if name != "serve"], []
    while commands:
        command = commands.pop()
        commands += getattr(command, "commands", {}).values()
        parameters += [p for p in command.params if p.human_readable_name.upper().startswith(("MODEL", "SPACE"))]
    assert len(parameters) > 25 and {parameter.name for parameter in parameters} <= MODEL_PARAMETERS


@pytest.mark.parametrize("base", ["private/base", "/home/private/base", "ann/base"])
def test_card_names_only_public_bases_and_warns_of_the_memory(hub, base):
    hub.repositories["ann/base"] = {"config.json": b"{}"}
    huggingface_hub.snapshot_download("ann/base")
    settings = {"base": base, "speaker": ["Private Person"], "mask": "private.txt"}
    manifest = Manifest("chat", settings=settings, data={"turns": 1200, "last_date": "private"}, results={"private": 1})
    for name in ("plain", "remembering"):
        with write_directory_atomically(name, manifest) as directory:
            (directory / ("memory" if name == "remembering" else "forward")).mkdir()
        card = huggingface_hub.ModelCard.load(Path(name, "README.md"))
        assert (
            "private" not in card.content.lower().replace("--private", "").replace("tercet.private.json", "")
            and "turns: 1,200" in card.text
        )
        assert card.data.base_model == (["ann/base"] if base == "ann/base" else None)
        assert ("readable text" in card.text) == (name == "remembering")
