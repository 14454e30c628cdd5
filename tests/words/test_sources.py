import json

import pytest

from tercet import WordVectors
from tercet.words.encoding import count_tokens
from tercet.words.settings import WordSettings
from tercet.words.sources import open_source

CHAT_TABLE = "speaker,text\nAnn,mail ann@example.com today\nBo,use 4111-1111-1111-1111 please\n"


def list_words(corpus, **options):
    settings = WordSettings(**options)
    token_counts = count_tokens(open_source(corpus, settings), settings.tokens, 1)
    return sorted(token_counts.decode_ids(token_counts.counts.nonzero()[0]))


@pytest.mark.parametrize("options", [{}, {"column": "text"}, {"tokens": "spaces"}], ids=str)
def test_chat_table_is_masked_and_placeholders_are_not_words(tmp_path, options):
    (tmp_path / "a.csv").write_text(CHAT_TABLE)
    assert list_words(tmp_path / "a.csv", **options) == ["mail", "please", "today", "use"]
    assert "4111-1111-1111-1111" in list_words(tmp_path / "a.csv", masking=False, **options)


def test_piped_chat_column_is_masked(tmp_path, run_cli):
    run_cli("words", "train", "-", "-o", tmp_path / "m", "--column", "text", "--min-count", 1, input=CHAT_TABLE)
    assert WordVectors.load(tmp_path / "m").words == ["mail", "please", "today", "use"]


def test_prepared_file_is_masked(tmp_path, write_jsonl):
    file = write_jsonl(tmp_path / "a.jsonl", [{"turns": ["ring <phone>", "or 010-1234-5678"]}, {"text": None}])
    assert list_words(file) == ["or", "ring"]


def test_terms_are_removed_from_every_kind_of_corpus(tmp_path):
    (tmp_path / "terms.txt").write_text("Blue Heron\n")
    (tmp_path / "a.txt").write_text("the blue heron flew")
    (tmp_path / "a.json").write_text(json.dumps(["the blue heron flew"]))
    token_lists = [["the", "blue", "heron", "flew"], ["the", "Blue Heron"]]
    for corpus in (tmp_path / "a.txt", tmp_path / "a.json", ["the Blue Heron flew"], token_lists):
        assert list_words(corpus, mask=tmp_path / "terms.txt") == ["flew", "the"], corpus


def test_model_stores_no_term_and_further_training_inherits_no_disabled_rule(tmp_path):
    (tmp_path / "terms.txt").write_text("heron\n")
    (tmp_path / "a.csv").write_text(CHAT_TABLE)
    WordVectors.train(["the heron flew"], min_count=1, sample=0, mask=tmp_path / "terms.txt").save(tmp_path / "m")
    assert not any(b"heron" in file.read_bytes() for file in (tmp_path / "m").iterdir())
    (tmp_path / "terms.txt").unlink()
    unmasked = WordVectors.load(tmp_path / "m").train_further(["a heron"], masking=False, disable_rules="card")
    assert unmasked.train_further(tmp_path / "a.csv").words == [
        *("a", "flew", "heron", "mail", "please", "the", "today", "use")
    ]


def test_further_training_inherits_mask_file(tmp_path, monkeypatch, run_cli):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "terms.txt").write_text("heron\n")
    (tmp_path / "a.txt").write_text("the heron flew")
    run_cli("words", "train", "a.txt", "-o", "m", "--min-count", 1, "--mask", "terms.txt")
    continue_training = "words", "train", "a.txt", "--from", "m", "-o", "m", "--force"
    for _ in range(2):
        run_cli(*continue_training)
        assert sorted(WordVectors.load("m").words) == ["flew", "the"]
    (tmp_path / "terms.txt").unlink()
    assert "--mask terms.txt, which does not exist" in run_cli(*continue_training, should_succeed=False).output
    run_cli(*continue_training, "--disable-rules", "term")
    assert "heron" in WordVectors.load("m").words
