import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tercet.concepts.space.splitting import Splitter
from tercet.corpus.document_settings import DocumentSettings
from tercet.corpus.settings import SplitSettings
from tercet.thinking.train.documents import SegmentedDocument, TurnIndex, iter_segmented_documents


@given(
    st.lists(st.tuples(st.integers(1, 12), st.booleans()), min_size=2, max_size=6),
    st.integers(1, 5),
    st.integers(0, 99),
)
def test_passages_cover_each_trained_turn_once_and_record_its_remaining_length(turns, window, seed):
    document = SegmentedDocument([["x"] * length for length, _ in turns], [is_trained for _, is_trained in turns])
    span = range(len(document.sentences))
    turn_index = TurnIndex([document], {0: span})
    examples = list(turn_index.iter_passage_spans(span, window, 3, np.random.default_rng(seed)))
    covered_indices = [index for example in examples for index in example.passage]
    assert covered_indices == np.flatnonzero(turn_index.is_trained).tolist()
    for example in examples:
        start = example.passage.start
        assert len(example.passage) <= min(window, example.remaining_count) and example.context.stop == start
        assert (turn_index.turn_indices[start:] == turn_index.turn_indices[start]).sum() == example.remaining_count


def test_dialogues_are_masked(write_jsonl, tmp_path):
    file = write_jsonl(tmp_path / "a.jsonl", [{"turns": ["What is your address?", "It is bo@example.com now."]}])
    [document] = iter_segmented_documents(file, Splitter(SplitSettings()), DocumentSettings(), None)
    assert document.trained == [False, True] and "bo@example.com" not in " ".join(document.sentences)
