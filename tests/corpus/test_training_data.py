import json

import pytest

from tercet.corpus.document_settings import DocumentSettings
from tercet.corpus.documents import iter_documents
from tercet.corpus.settings import ExportSettings
from tercet.corpus.training_data import (
    create_term_masker,
    iter_masked_chunks,
    iter_training_dialogues,
    iter_training_documents,
)
from tercet.errors import InputError

TURNS = ["Call 010-1234-5678.", "Write to ann@example.com."]
MASKED_TURNS = ["Call <phone>.", "Write to <email>."]
DIALOGUE_FILES = {
    "turns.jsonl": json.dumps({"turns": TURNS}),
    "prompts.jsonl": json.dumps({"prompt": TURNS[0], "completion": TURNS[1]}),
    "pairs.csv": f"question,answer\n{','.join(TURNS)}\n",
    "chat.csv": f"speaker,text\nAnn,{TURNS[0]}\nBo,{TURNS[1]}\n",
    "one-speaker.csv": f"speaker,text\nAnn,{TURNS[0]}\nAnn,{TURNS[1]}\n",
    "messages.json": json.dumps([{"speaker": "Ann", "text": turn} for turn in TURNS]),
    "whatsapp.txt": f"3/9/24, 7:02 PM - Ann: {TURNS[0]}\n3/9/24, 7:03 PM - Bo: {TURNS[1]}\n",
}


def read_parts(inputs, **options):
    return [document.parts for document in iter_training_documents(inputs, DocumentSettings(**options))]


def read_texts(inputs, **options):
    return [part for parts in read_parts(inputs, **options) for part in parts]


@pytest.fixture
def terms_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("terms") / "terms.txt"
    path.write_text("Blue Heron\nwrite\n")
    return path


@pytest.mark.parametrize(
    "record",
    [
        {"turns": TURNS},
        {"turns": TURNS, "weights": [0, 1]},
        {"turns": TURNS, "sentences": TURNS},
        {"prompt": TURNS[0], "response": TURNS[1]},
    ],
)
def test_dialogue_documents_are_masked(record, tmp_path, write_jsonl):
    file = write_jsonl(tmp_path / "a.jsonl", [record])
    [document] = iter_training_documents(file, DocumentSettings())
    assert document.parts == document.turns == MASKED_TURNS
    assert document.weights == record.get("weights")
    assert [document.prompt, document.response] == (MASKED_TURNS if "prompt" in record else [None, None])
    assert next(iter_documents(file)).parts == TURNS


def test_chat_export_documents_are_masked(tmp_path):
    (tmp_path / "a.csv").write_text(f"question,answer\n{','.join(TURNS)}\n", "utf-16")
    assert read_parts(tmp_path / "a.csv", encoding="utf-16") == [MASKED_TURNS]


def test_non_dialogue_documents_are_unchanged(tmp_path, write_jsonl):
    (tmp_path / "a.txt").write_text(TURNS[0])
    write_jsonl(tmp_path / "b.jsonl", [{"text": TURNS[1]}, {"sentences": TURNS}])
    assert read_parts(tmp_path) == [TURNS[:1], TURNS[1:], TURNS]


@pytest.mark.parametrize(
    ("options", "is_prepared", "expected"),
    [
        ({}, False, ["www.x.com", *MASKED_TURNS]),
        ({"filters": "none"}, False, ["www.x.com", *MASKED_TURNS]),
        ({"masking": False}, False, ["www.x.com", *TURNS]),
        ({"disable_rules": "email"}, True, ["www.x.com", MASKED_TURNS[0], TURNS[1]]),
        ({"format": "csv", "filters": "paper"}, True, ["www.x.com", *MASKED_TURNS]),
    ],
)
def test_prepared_file_is_masked_without_refiltering(options, is_prepared, expected, tmp_path, write_jsonl):
    file = write_jsonl(tmp_path / "a.jsonl", [{"turns": ["www.x.com", *TURNS]}])
    [dialogue] = iter_training_dialogues(file, ExportSettings(**options), is_prepared)
    assert dialogue.turns == expected


@pytest.mark.parametrize("name", DIALOGUE_FILES)
def test_mask_settings_apply_to_every_kind_of_dialogue(name, tmp_path, terms_file):
    (file := tmp_path / name).write_text(DIALOGUE_FILES[name])
    assert read_texts(file) == MASKED_TURNS
    assert read_texts(file, masking=False) == TURNS
    assert read_texts(file, disable_rules="phone") == [TURNS[0], MASKED_TURNS[1]]
    assert read_texts(file, mask=terms_file) == [MASKED_TURNS[0], "<private> to <email>."]


def test_only_the_terms_are_masked_in_other_documents(tmp_path, write_jsonl, terms_file):
    text = "Call the blue heron on 010-1234-5678."
    (tmp_path / "a.txt").write_text(text)
    (tmp_path / "b.csv").write_text(f"id,text\n1,{text}\n")
    write_jsonl(tmp_path / "c.jsonl", [{"text": text}, {"sentences": [text]}])
    assert read_texts(tmp_path, mask=terms_file) == ["Call the <private> on 010-1234-5678."] * 4


@pytest.mark.parametrize(
    ("name", "content", "column"),
    [
        ("a.jsonl", '{"turns": ["wifi password?", "sunflower22"]}', None),
        ("a.csv", "speaker,text\nAnn,wifi password?\nBo,sunflower22\n", "text"),
        ("a.csv", "Q,A\nwifi password?,sunflower22\n", "A"),
        ("a.jsonl", '{"prompt": "wifi password?", "response": "sunflower22"}', "response"),
    ],
)
def test_bare_answer_is_masked_in_the_context_of_its_question(name, content, column, tmp_path):
    (tmp_path / name).write_text(content)
    assert read_texts(tmp_path / name, column=column)[-1] == "<password>"


def test_column_of_a_chat_masks_the_participants(tmp_path):
    (tmp_path / "a.csv").write_text("speaker,text\nZorba Quillfeather,hi\nBo,i told zorba quillfeather so\n")
    assert read_texts(tmp_path / "a.csv", column="text") == ["hi", "i told <name> so"]


@pytest.mark.parametrize("chunk_size", [1, 7, 5000])
def test_term_is_masked_across_chunk_boundaries(chunk_size, terms_file):
    text = "a blue heron and a writer " * (10 if chunk_size < 10 else 3000)
    chunks = (text[start : start + chunk_size] for start in range(0, len(text), chunk_size))
    masked_chunks = iter_masked_chunks(chunks, create_term_masker(DocumentSettings(mask=terms_file)))
    assert "".join(masked_chunks) == text.replace("blue heron", "<private>")


def test_missing_mask_file_is_rejected(tmp_path):
    (tmp_path / "a.txt").write_text("Hello.")
    with pytest.raises(InputError, match=r"terms\.txt does not exist"):
        read_parts(tmp_path / "a.txt", mask=tmp_path / "terms.txt")


def test_corrupt_line_of_a_prepared_file_is_reported_and_skipped(tmp_path, caplog):
    (tmp_path / "a.jsonl").write_text('{"turns": ["a", "b"]}\n{"turns": "c"}\n{"turns": ["d", "e"]}\n')
    dialogues = iter_training_dialogues(tmp_path / "a.jsonl", ExportSettings())
    assert [dialogue.turns for dialogue in dialogues] == [["a", "b"], ["d", "e"]]
    assert "1 of 3 records" in caplog.text and "a.jsonl, line 2" in caplog.text
