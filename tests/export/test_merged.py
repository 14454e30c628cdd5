"""Exports in transformers' format. tests/chat/test_saving.py checks their weights."""

import json
import re
import shutil

import huggingface_hub
import pytest

import tercet
from tercet.lm.names import ENGLISH_BASE
from tercet.retrieval.exchanges import Exchange
from tercet.retrieval.index import MEMORY_DIRECTORY, ExchangeIndex
from tercet.storage import REPORT_FILE, add_optional_file, read_manifest, write_directory_atomically


def test_model_card_example_replies_as_tercet_does(chat_directory, answers, tmp_path, monkeypatch):
    tercet.export_chat(chat_directory, tmp_path / "NAME", format="transformers")
    monkeypatch.chdir(tmp_path)
    card = huggingface_hub.ModelCard.load("NAME/README.md")
    scope = {}
    exec(re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1].replace("Hi!", "where is the hammer?"), scope)
    assert scope["reply"] == answers["where is the hammer?"]
    assert card.data.base_model is None and "from scratch" in card.text and "recitation guard" in card.text


@pytest.mark.parametrize(
    ("base", "expected"), [(ENGLISH_BASE, ENGLISH_BASE), ("private/base", None), ("a/b\nlicense: mit\n<script>", None)]
)
def test_model_card_names_only_a_hub_base(bot_directory, tmp_path, base, expected):
    manifest = read_manifest(bot_directory)
    manifest.settings["base"] = base
    with write_directory_atomically(tmp_path / "bot", manifest) as directory:
        shutil.copytree(bot_directory, directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tercet.json"))
    tercet.export_chat(tmp_path / "bot", tmp_path / "merged", format="transformers")
    card = huggingface_hub.ModelCard.load(tmp_path / "merged/README.md")
    assert card.data.base_model == expected and card.data.license is None and (base in card.text) == bool(expected)


def test_exports_omit_the_report_and_the_memory(bot_directory, encoder_directory, tmp_path):
    secret, manifest = "my spare key is under the zebra statue", read_manifest(bot_directory)
    manifest.settings["reply_defaults"] = {"top_k": 37, "temperature": 0.75, "max_tokens": 21}
    with write_directory_atomically(tmp_path / "bot", manifest) as directory:
        shutil.copytree(bot_directory, directory, dirs_exist_ok=True, ignore=shutil.ignore_patterns("tercet.json"))
        ExchangeIndex.build([Exchange("where?", secret)], encoder_directory).save_to(directory)
    add_optional_file(tmp_path / "bot", REPORT_FILE, secret.encode(), {"report": {"advice": [secret]}})
    for model, name in ((tmp_path / "bot", "complete"), (tmp_path / "bot/forward", "forward")):
        tercet.export_chat(model, tmp_path / "out" / name / "merged", format="transformers")
        for dtype in ("q8_0", "f16"):
            tercet.export_chat(model, tmp_path / "out" / name / f"{dtype}.gguf", dtype=dtype)
    paths = list((tmp_path / "out").rglob("*"))
    assert len(paths) > 20 and not {REPORT_FILE, MEMORY_DIRECTORY} & {path.name for path in paths}
    assert [path.name for path in paths if path.is_file() and b"zebra" in path.read_bytes()] == []
    parameters = (tmp_path / "out/complete/Modelfile").read_text().splitlines()
    assert {"PARAMETER top_k 37", "PARAMETER temperature 0.75", "PARAMETER num_predict 21"} <= set(parameters)


def test_exports_contain_no_path_or_training_text(bot_directory, answers, tmp_path):
    source = shutil.copytree(bot_directory, tmp_path / "bot")
    file = source / "forward/tokenizer_config.json"
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"name_or_path": "/private-a", "vocab_file": "/private-b"})
    )
    (source / "forward/notes.txt").write_text("private-notes")
    tercet.export_chat(source, tmp_path / "out/merged", format="transformers")
    tercet.export_chat(source, tmp_path / "out/a.gguf")
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert len(files) > 10 and not any("recitation" in path.name for path in files)
    for text in ("private-", str(tmp_path), *answers, *answers.values()):
        assert [path.name for path in files if text.encode() in path.read_bytes()] == []


def test_force_replaces_an_export_but_no_model_or_other_directory(bot_directory, tmp_path):
    options, output = {"format": "transformers"}, tmp_path / "merged"
    tercet.export_chat(bot_directory, output, **options)
    (output / "LICENSE").write_text("mine")
    with pytest.raises(tercet.TercetError, match="--force"):
        tercet.export_chat(bot_directory, output, **options)
    tercet.export_chat(bot_directory, output, force=True, **options)
    assert (output / "LICENSE").read_text() == "mine"
    for directory, message in ((bot_directory, "an export never replaces"), (tmp_path, "never replaced")):
        with pytest.raises(tercet.TercetError, match=message):
            tercet.export_chat(bot_directory, directory, force=True, **options)
    with pytest.raises(tercet.TercetError, match="holds an export"):
        tercet.load(output)
    with pytest.raises(tercet.TercetError, match="Omit --dtype"):
        tercet.export_chat(bot_directory, output, dtype="f16", **options)
