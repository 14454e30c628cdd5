"""Building, searching, saving and extending an index of exchanges."""

import random
import shutil

import numpy as np
import pytest
import tokenizers

from tercet.corpus.dialogues import Dialogue
from tercet.retrieval.exchanges import Exchange, get_conversation_id, iter_exchanges
from tercet.retrieval.index import ExchangeIndex
from tercet.retrieval.passages import MAX_PASSAGE_CHARACTERS, extract_terms, iter_passages
from tercet.storage.tensors import write_tensors

FACTS = [
    Exchange("Any news?", "my sister adopted a beagle named Pickle", "2024-01-02T10:00:00", "a"),
    Exchange("What instrument do you play?", "cello", "2024-01-03T10:00:00", "b"),
    Exchange("요즘 어때?", "동생이 캐나다로 유학을 갔어", "2024-01-04T10:00:00", "c"),
    Exchange("", "My first bicycle was orange.", None, None),
]
FILLERS = [Exchange(f"Was day {day} busy?", f"The weather was fine on day {day}.", None, "d") for day in range(50)]
QUERIES = ["Did your sister get a beagle?", "Which instrument?", "동생은 유학하러 어디 갔어?", "Describe your bicycles"]


@pytest.fixture(params=["terms", "encoder"])
def index(request):
    encoder = request.getfixturevalue("encoder_directory") if request.param == "encoder" else None
    return ExchangeIndex.build(FILLERS + FACTS, encoder)


def test_fact_is_the_top_hit():
    results = ExchangeIndex.build(FILLERS + FACTS).search_batch(QUERIES, min_score=0)
    assert [(r[0].prompt, r[0].reply, r[0].date) for r in results] == [(f.prompt, f.reply, f.date) for f in FACTS]


@pytest.mark.parametrize("query", ["", "?!", "what is it", "Explain quantum chromodynamics", "<phone>", "\ud800"])
def test_irrelevant_query_has_no_source(query):
    assert ExchangeIndex.build([*FILLERS, *FACTS, Exchange("Number?", "It is <phone>")]).search(query) == []


def test_scores_are_sorted_and_bounded(index):
    sources = index.search("the weather on day 7", count=5, min_score=0)
    scores = [source.score for source in sources]
    assert len(set(sources)) == 5 and scores == sorted(scores, reverse=True) and 0 <= scores[-1] <= scores[0] <= 1
    assert sources[0].reply == FILLERS[7].reply


def test_exclusion_applies_to_its_own_query(index):
    query = FACTS[0].reply
    excluded, included = index.search_batch([query, query], 100, 0, excluded_conversations=["a", "b"])
    assert included[0].reply == query and query not in [source.reply for source in excluded]


def test_saved_index_is_complete_in_itself(tmp_path, encoder_directory):
    encoder = shutil.copytree(encoder_directory, tmp_path / "encoder")
    index = ExchangeIndex.build(FILLERS + FACTS, encoder)
    expected = index.search_batch(QUERIES, min_score=0)
    assert ExchangeIndex.load_from(tmp_path / "bot") is None
    index.save_to(tmp_path / "bot")
    shutil.rmtree(encoder)
    loaded = ExchangeIndex.load_from((tmp_path / "bot").rename(tmp_path / "moved"))
    assert all(expected) and loaded.search_batch(QUERIES, min_score=0) == expected


def test_extension_equals_a_new_index(tmp_path):
    ExchangeIndex.build(FILLERS + FACTS[:2]).save_to(tmp_path)
    extended, expected = ExchangeIndex.load_from(tmp_path).extend(FACTS[1:]), ExchangeIndex.build(FILLERS + FACTS)
    assert len(extended) == len(FILLERS) + len(FACTS)
    assert extended.search_batch(QUERIES, min_score=0) == expected.search_batch(QUERIES, min_score=0)


def test_duplicate_takes_the_conversation_id_of_the_newer_export():
    index = ExchangeIndex.build(FACTS).extend([Exchange(FACTS[1].prompt, "cello", FACTS[1].date, "renumbered")])
    assert index.search_batch(["cello"] * 2, excluded_conversations=["renumbered", None]) == [[], index.search("cello")]
    assert index.search("cello")


def test_latest_of_equal_statements_is_returned():
    exchanges = [Exchange("", "I live in Lisbon", date) for date in ("2023-01-01", "2025-01-01", "2024-01-01")]
    assert [source.date for source in ExchangeIndex.build(exchanges).search("Lisbon")] == ["2025-01-01"]


def test_long_turn_is_reduced_to_the_matching_passage():
    reply = "\n".join(["Nothing much happened at the office today."] * 20 + ["My locker is on the third floor."])
    [source] = ExchangeIndex.build([Exchange("blah " * 500, reply)]).search("locker floor")
    assert source.reply == "My locker is on the third floor." and len(source.prompt) <= MAX_PASSAGE_CHARACTERS


def test_empty_index_round_trips(tmp_path, encoder_directory):
    ExchangeIndex.build([], encoder_directory).save_to(tmp_path)
    assert ExchangeIndex.load_from(tmp_path).search("anything") == []


def test_passages_keep_every_character():
    rng = random.Random(0)
    for _ in range(200):
        reply = "".join(
            rng.choices(["ab", "가", " ", ". ", "\n", "x" * 300], [40, 20, 30, 3, 1, 0.2], k=rng.randrange(400))
        )
        texts = [passage.text for passage in iter_passages(Exchange("", reply))]
        assert "".join("".join(texts).split()) == "".join(reply.split())
        assert all(len(text) < 1.2 * MAX_PASSAGE_CHARACTERS for text in texts)


def test_exchanges_are_the_trained_turns():
    dialogue = Dialogue(["a", "b", "c"], [1, 0, 1], dates=["2024-01-01", "", ""])
    identifier = get_conversation_id(dialogue)
    assert list(iter_exchanges([dialogue])) == [
        Exchange("", "a", "2024-01-01", identifier),
        Exchange("b", "c", None, identifier),
    ]
    assert identifier != get_conversation_id(Dialogue(["a", "b"]))


def test_static_model_matches_a_synonym_and_is_saved(tmp_path, encoder_directory):
    encoder = shutil.copytree(encoder_directory, tmp_path / "encoder")
    vocabulary = {"?": 0, "beagle": 1, "dog": 2}
    (encoder / "terms").mkdir()
    tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?")).save(str(encoder / "terms/tokenizer.json"))
    write_tensors(encoder / "terms/model.safetensors", {"embeddings": np.float32([[1, 0, 0], [0, 1, 0], [0, 1, 0.2]])})
    ExchangeIndex.build(FILLERS + FACTS, encoder).save_to(tmp_path / "bot")
    shutil.rmtree(encoder)
    [[source]] = ExchangeIndex.load_from(tmp_path / "bot").search_batch(["the dog"], pool_size=0)
    assert source.reply == FACTS[0].reply and ExchangeIndex.build(FILLERS + FACTS).search("the dog") == []


@pytest.mark.parametrize(
    ("text", "expected"), [("첼로를", "첼로"), ("첼로", "첼로"), ("집이", "집"), ("학교에서는", "학교")]
)
def test_korean_particles_are_removed(text, expected):
    assert extract_terms(text) == [expected]
