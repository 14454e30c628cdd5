"""Parsing a question, selecting an answer's span and quoting it. The reader is compared with transformers."""

import random

import numpy as np
import pytest
import tokenizers
import torch
from transformers import RobertaConfig, RobertaForQuestionAnswering

from tercet.retrieval.answers import Question, list_quotes
from tercet.retrieval.exchanges import Exchange
from tercet.retrieval.index import ExchangeIndex
from tercet.retrieval.passages import Passage
from tercet.retrieval.reader import Reader, Span
from tercet.storage.tensors import map_tensors, write_tensors

STATEMENTS = ["my sister adopted a beagle", "my first bicycle was orange", "내 고향은 통영이야"]
EXCHANGES = [Exchange("", text) for text in STATEMENTS + [f"we worked on day {day}" for day in range(30)]]


@pytest.fixture(scope="module")
def reader_directory(tmp_path_factory):
    directory, words = tmp_path_factory.mktemp("reader"), " ".join(["<s> <pad> </s> <unk>", *STATEMENTS]).split()
    vocabulary = {word: index for index, word in enumerate(dict.fromkeys(words))}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer.save(str(directory / "tokenizer.json"))
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    config = RobertaConfig(vocab_size=len(vocabulary), type_vocab_size=1, initializer_range=0.1, **sizes)
    RobertaForQuestionAnswering(config).save_pretrained(directory)
    return directory


@pytest.mark.parametrize(
    ("turn", "expected"),
    [
        ("Nice! So where are you working?", Question("So where am I working?", ["working"])),
        ("lol\nwhats your dog called", Question("whats my dog called", ["dog"])),
        ("Which beach do you like the most?", Question("Which beach do I like the most?", ["beach", "favorite"])),
        ("고향이 어디야?", Question("고향이 어디야?", ["고향"])),
    ],
)
def test_question_is_rewritten_in_the_first_person(turn, expected):
    assert Question.parse_turn(turn) == expected


@pytest.mark.parametrize(
    "turn",
    ["", "Do you like chess?", "What did you eat today?", "What about pizza?", "I know what you did", "뭐 먹을까?"],
)
def test_other_turns_are_not_questions_for_a_fact(turn):
    assert Question.parse_turn(turn) is None


def test_quotes_are_the_sentence_clause_phrases_and_span():
    text = "Sure. It is far, and I think my dad does a two hour commute for work\nbye"
    start = text.index("two hour")
    quotes = list_quotes(text, start, start + len("two hour"))
    assert quotes[0] == "It is far, and I think my dad does a two hour commute for work" and quotes[-1] == "two hour"
    assert {"my dad does a two hour commute", "two hour commute"} < set(quotes)


def test_every_quote_is_a_substring_that_contains_the_span():
    rng = random.Random(0)
    for _ in range(200):
        words = rng.choices(["and", "I", "my", "dog,", "ran.", "far\n", "고향", "isn't"], k=12)
        words[rng.randrange(12)] = "ANSWER"
        start = (text := " ".join(words)).index("ANSWER")
        quotes = list_quotes(text, start, start + 6)
        assert quotes[-1] == "ANSWER" and all("ANSWER" in quote and quote in text for quote in quotes)


def test_reader_selects_the_span_of_transformers_also_after_saving(reader_directory, tmp_path):
    Reader(reader_directory).save_to(tmp_path / "saved")
    network = RobertaForQuestionAnswering.from_pretrained(reader_directory).eval()
    tokenizer = tokenizers.Tokenizer.from_file(str(reader_directory / "tokenizer.json"))
    passages = [Passage("", STATEMENTS[0]), Passage("my bicycle", STATEMENTS[1])]
    for passage, span in zip(passages, Reader(tmp_path / "saved").find_spans("my sister", passages), strict=True):
        tokens = tokenizer.encode("my sister", f"{passage.question} {passage.text}").ids
        output, words = network(torch.tensor([tokens])), passage.text.split()
        starts, ends = ((row[-6:-1] - row[0]).tolist() for row in (output.start_logits[0], output.end_logits[0]))
        margin, text = max((starts[i] + ends[j], " ".join(words[i : j + 1])) for j in range(5) for i in range(j + 1))
        assert passage.text[span.start : span.end] == text and span.margin == pytest.approx(margin, abs=0.1)


@pytest.mark.parametrize("margin", [-50, 10])
def test_margin_of_the_reader_decides_the_answer(encoder_directory, reader_directory, monkeypatch, margin):
    def find_spans(question, passages):
        return [Span(21, 27, margin if passage.text == STATEMENTS[1] else -np.inf) for passage in passages]

    monkeypatch.setattr(reader := Reader(reader_directory), "find_spans", find_spans)
    answer = ExchangeIndex.build(EXCHANGES, encoder_directory, reader).find_answer("What color was your bicycle?")
    assert (answer and answer.quotes) == ([STATEMENTS[1], "orange"] if margin > 0 else None)


def test_reader_is_saved_and_kept_by_an_extension(encoder_directory, reader_directory, tmp_path):
    ExchangeIndex.build(EXCHANGES, encoder_directory, Reader(reader_directory)).save_to(tmp_path / "old")
    ExchangeIndex.load_from(tmp_path / "old").extend([Exchange("", "hi")]).save_to(tmp_path / "new")
    old, new = (Reader(tmp_path / name / "memory/reader") for name in ("old", "new"))
    passages = [Passage("", text) for text in STATEMENTS]
    assert new.find_spans("my sister", passages) == old.find_spans("my sister", passages)


def test_index_answers_without_a_reader_unless_it_is_of_version_0_6(encoder_directory, tmp_path):
    ExchangeIndex.build(EXCHANGES, encoder_directory).save_to(tmp_path)
    assert ExchangeIndex.load_from(tmp_path).find_answer("고향이 어디야?").quotes[0] == STATEMENTS[2]
    file = tmp_path / "memory/index.safetensors"
    write_tensors(file, {name: values.copy() for name, values in map_tensors(file).items() if name != "has_answers"})
    assert ExchangeIndex.load_from(tmp_path).find_answer("고향이 어디야?") is None
