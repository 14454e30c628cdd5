import hashlib
import itertools
import shutil

import msgspec
import numpy as np
import pytest
import safetensors.torch

import tercet
from tercet.concepts.backends import to_numpy, torch_backend
from tercet.corpus.labels import read_labelled_texts
from tercet.errors import InputError, ModelError
from tercet.storage import Manifest, read_manifest, write_directory_atomically
from tercet.thinking.guides import LearnedGuide
from tercet.thinking.plan import DenoisingOutline

LOW_NOISE = {"temperature": 0, "fidelity": 1, "initial_noise": 0.5}
PROMPT = ["Bo went to the farm."]


def test_generates_the_remaining_sentences_of_a_training_story(thinker, stories):
    passages = thinker.generate_batch([story[:1] for story in stories], **LOW_NOISE)
    assert sum(passage == story[1:] for passage, story in zip(passages, stories, strict=True)) >= 6


@pytest.mark.parametrize("sentence_count", [1, 3, 11])
def test_generates_the_requested_sentence_count_across_windows(thinker, sentence_count):
    assert len(thinker.generate(PROMPT, sentences=sentence_count)) == sentence_count


@pytest.mark.parametrize("context", [[], [""], [" \n"]])
def test_empty_prompt_generates_the_start_of_a_document(thinker, context):
    assert "went to the" in thinker.generate(context, **LOW_NOISE)[0]


def test_batch_equals_separate_calls_with_consecutive_seeds(thinker):
    contexts = [[], PROMPT, ["Cy went to the store.", "Cy bought a drill."]]
    plans = thinker.plan_batch(contexts, seed=5)
    for seed, (context, plan) in enumerate(zip(contexts, plans, strict=True), 5):
        np.testing.assert_allclose(thinker.plan(context, seed=seed).concepts, plan.concepts, atol=1e-4)
    assert thinker.speak(plans[1], seed=6) == thinker.generate(PROMPT, seed=6)


def test_events_are_outlines_then_growing_sentence_lists_then_the_plan(thinker):
    keywords = {"sentences": 2, "steps": 3, "pins": {-1: "The end."}, "seed": 4}
    options = thinker.parse_completion_options(keywords)
    events = [event for event in thinker.iter_events(PROMPT, options, should_outline_plan=False) if event is not None]
    assert list(map(type, events)) == [DenoisingOutline] * 3 + [list] * 3 + [tercet.Plan]
    assert [(event.step, event.steps, event.outline[1]) for event in events[:3]] == [
        (step, 3, "The end.") for step in (1, 2, 3)
    ]
    plan, sentences = thinker.plan(PROMPT, **keywords), thinker.generate(PROMPT, **keywords)
    assert events[3:6] == [[], sentences[:1], sentences]
    plan.keep_sentences(sentences)
    assert events[6].slots == plan.slots
    *_, revised_plan = thinker.iter_events(plan, options, [0], False, False)
    assert revised_plan.concepts.tolist() == thinker.replan(plan, 0, **keywords).concepts.tolist()
    assert revised_plan.concepts.tolist() != plan.concepts.tolist()


def test_planning_yields_after_each_denoising_step(thinker):
    options = thinker.parse_completion_options({"sentences": 2, "steps": 50})
    assert list(itertools.islice(thinker.iter_events(PROMPT, options), 50)) == [None] * 50
    assert list(itertools.islice(thinker.iter_completion_steps([PROMPT], [0], options), 50)) == [[[]]] * 50


@pytest.mark.parametrize("kind", ["completion", "reply"])
def test_cancellation_stops_planning_within_one_step(thinker, kind):
    options, active_rows = getattr(thinker, f"parse_{kind}_options")({"sentences": 500}), {0}
    steps = getattr(thinker, f"iter_{kind}_steps")([PROMPT], [0], options, active_rows.__contains__)
    assert len(list(itertools.islice(steps, 3))) == 3
    active_rows.clear()
    assert list(steps) == []


def test_cancelled_row_does_not_change_the_other_rows(thinker):
    keywords = {"sentences": 7, "plans": 2, **LOW_NOISE}
    options = thinker.parse_completion_options(keywords)
    *_, passages = thinker.iter_completion_steps([[], PROMPT], [3, 4], options, lambda row: row == 1)
    assert passages == [[], thinker.generate(PROMPT, seed=4, **keywords)]


def test_steering_changes_the_frequency_of_a_topic(thinker, stories, compute_word_frequency):
    """Without steering, each topic occurs in a third of the stories."""
    sentences = {"goat": "The goat was brown.", "plum": "The plum was purple.", "drill": "The drill was red."}
    examples = {
        topic.title(): [" ".join(story) for story in stories[index::3]] for index, topic in enumerate(sentences)
    }

    def measure_frequency(get_steering):
        options = {"temperature": 0, "fidelity": 1, "sentences": 3, "strength": 5}
        passages = {topic: thinker.generate_batch([[]] * 24, **get_steering(topic), **options) for topic in sentences}
        return np.mean([compute_word_frequency(passages[topic], topic) for topic in sentences])

    assert measure_frequency(lambda topic: {"toward": [sentences[topic]]}) > 0.7
    assert measure_frequency(lambda topic: {"label": topic, "examples": examples}) > 0.7
    assert measure_frequency(lambda topic: {"away": sentences[topic]}) < 0.22


def test_text_in_both_toward_and_away_is_ignored(thinker):
    assert thinker.plan([], toward=["A goat."], away=["A goat."]) == thinker.plan([])
    assert thinker.plan([], toward=["A goat.", "Plums."], away="A goat.") == thinker.plan([], toward="Plums.")


def test_pinned_last_sentence_steers_the_preceding_ones(thinker, compute_word_frequency):
    passages = thinker.generate_batch([[]] * 12, sentences=3, pins={-1: "The drill was red."}, **LOW_NOISE)
    assert all(passage[2] == "The drill was red." for passage in passages)
    assert compute_word_frequency([passage[:2] for passage in passages], "drill") > 0.7


def test_replan_changes_only_the_selected_concept(thinker):
    plan = thinker.plan([], sentences=3)
    is_changed = (thinker.replan(plan, 1, seed=1).concepts != plan.concepts).any(1)
    assert is_changed.tolist() == [False, True, False]


def test_ranking_selects_the_best_plan_and_score_prefers_the_true_continuation(thinker):
    assert thinker.plan(PROMPT, plans=12).score >= thinker.plan(PROMPT, plans=2).score - 1e-4
    true_score, false_score = thinker.score(
        PROMPT, ["Bo bought a goat. The goat was brown.", "Cy bought a plum. The plum was purple."]
    )
    assert true_score > false_score


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sentences": 2, "pins": {2: "Late."}}, "pin 'Late.' is outside"),
        ({"sentences": 2, "pins": {-3: "Early."}}, "pin 'Early.' is outside"),
        ({"sentences": 2, "pins": {1: "A.", -1: "B."}}, "same slot"),
        ({"pins": {0: " "}}, "must be a sentence"),
        ({"pins": {"0": "First."}}, "pins must be a mapping"),
        ({"pins": []}, "pins must be a mapping"),
        ({"strength": float("nan")}, "--strength"),
        ({"strength": float("inf")}, "--strength"),
        ({"label": "glad", "examples": {"sad": ["No."]}}, "are: sad"),
        ({"guide": "nameless"}, "no guide 'nameless'"),
        ({"sentences": 10**6}, "--sentences"),
    ],
    ids=str,
)
def test_error_names_the_invalid_option(thinker, options, message):
    with pytest.raises(tercet.TercetError, match=message):
        thinker.generate(PROMPT, **options)


def test_labels_are_read_from_tables_and_json_lines(tmp_path, write_jsonl):
    (tmp_path / "a.csv").write_text('Moods\nLabel;TEXT\n\nGlad;"Yes; we won"\nsad;졌다\n', "utf-8")
    write_jsonl(tmp_path / "b.jsonl", [{"text": "Yes; we won", "label": "glad"}, {"text": "졌다", "label": "ＳAD"}])
    assert (
        read_labelled_texts(tmp_path / "a.csv")
        == read_labelled_texts(tmp_path / "b.jsonl")
        == {"glad": ["Yes; we won"], "sad": ["졌다"]}
    )
    (tmp_path / "c.csv").write_text("text,label\nyes, we won,glad\n")
    with pytest.raises(InputError, match="line 2"):
        read_labelled_texts(tmp_path / "c.csv")


def test_decoder_space_requires_the_same_encoder(
    thinker, space_directory, train_tiny_thinker, stories, write_jsonl, tmp_path
):
    plan = thinker.plan([], sentences=3, pins={0: PROMPT[0]}, initial_noise=0.5)
    assert "goat" in " ".join(thinker.speak(plan, decoder_space=space_directory, temperature=0, fidelity=1))
    # Too few documents for a validation split, on which this random encoder's joint stage would not beat step 0.
    file = write_jsonl(tmp_path / "a.jsonl", [{"sentences": story} for story in stories * 2])
    tuned_directory = train_tiny_thinker(file, end_to_end=True, epochs=4, learning_rate=None)
    with pytest.raises(ModelError, match="another encoder"):  # so the joint stage has updated the encoder
        thinker.speak(plan, decoder_space=tuned_directory)
    space = tercet.load(tuned_directory / "space")
    assert space.decode(space.encode(PROMPT)) == PROMPT
    assert to_numpy(space.encode_concepts(["Bo bought a goat.", "The plum was purple."])).std(0, ddof=1).mean() > 0.3


def save_with_format_4_keys(tensors, file):
    renames = {
        "noise_estimator.": "spread.",
        "context_encoder.input_projection.": "reader.into.",
        "context_encoder.": "reader.",
        "remaining_count_embedding.": "from_end.",
        ".self_attention.": ".among.",
        ".cross_attention.": ".cross.",
        "unit_direction": "lever",
        "position_embeddings": "places",
    }
    original_keys = set(tensors)
    for current, stored in renames.items():
        tensors = {key.replace(current, stored): tensor for key, tensor in tensors.items()}
    assert set(tensors) != original_keys
    safetensors.torch.save_file(tensors, file)


def test_tensor_keys_of_format_4_load(thinker, thinker_directory, tmp_path):
    manifest = msgspec.structs.replace(read_manifest(thinker_directory), format=4)
    with write_directory_atomically(tmp_path / "model", manifest) as directory:
        shutil.copytree(thinker_directory / "space", directory / "space")
        for name in ("planner.safetensors", "information.safetensors"):
            save_with_format_4_keys(safetensors.torch.load_file(thinker_directory / name), directory / name)
    guide = LearnedGuide(torch_backend, 64, thinker.space.meaning_width)
    identity = hashlib.sha256((tmp_path / "model/planner.safetensors").read_bytes()).hexdigest()[:16]
    guide_manifest = Manifest("guide", format=4, data={"planner": identity})
    with write_directory_atomically(tmp_path / "model/guides/g", guide_manifest) as directory:
        save_with_format_4_keys(guide.state_dict(), directory / "guide.safetensors")

    migrated = tercet.load(tmp_path / "model")
    assert migrated.plan(PROMPT, evenness=0.5) == thinker.plan(PROMPT, evenness=0.5)
    assert migrated.guide_names == ["g"]
    loaded_guide = migrated.sampler.guide_loader.load_guide("g")
    np.testing.assert_array_equal(to_numpy(loaded_guide.position_embeddings), guide.position_embeddings.detach())
    with pytest.raises(ModelError, match="another planner"):  # the identity is that of the stored file
        thinker.plan(PROMPT, guide=tmp_path / "model/guides/g")


def test_full_context_is_halved_so_that_its_prefix_stays_cached(thinker, monkeypatch):
    prompts, start_batch = [], thinker.space.decoder.start_batch
    monkeypatch.setattr(
        thinker.space.decoder, "start_batch", lambda rows, *rest: prompts.extend(rows) or start_batch(rows, *rest)
    )
    thinker.generate(["Ann went to the farm."], sentences=40, drafts=1)
    restart_count = sum(later[: len(earlier)] != earlier for earlier, later in itertools.pairwise(prompts))
    assert 0 < restart_count < 8 and 120 < max(map(len, prompts)) <= 130
