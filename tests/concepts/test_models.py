import json
import shutil

import numpy as np
import pytest
import torch

import tercet
from tercet.concepts.evaluation.fragility import fit_loss_weights
from tercet.concepts.methods import METHODS
from tercet.concepts.train import encoded_dataset
from tercet.concepts.train.windows import build_windows
from tercet.corpus.sentences import SegmentedText
from tercet.errors import SettingError
from tercet.privacy.recitation import RecitationGuard

GREEDY_OPTIONS = {"temperature": 0, "fidelity": 1}  # so that a tiny decoder's output depends only on the concept
GREEDY_FLAGS = "--temperature", 0, "--fidelity", 1


@pytest.fixture(scope="module")
def model(concepts_directory):
    return tercet.load(concepts_directory)


@pytest.fixture(scope="module")
def other_space_directory(tmp_path_factory, stories_file, encoder_directory):
    directory = tmp_path_factory.mktemp("models") / "other"
    tercet.train_space(stories_file, directory, encoder=encoder_directory, decoder="scratch-tiny", epochs=1, seed=1)
    return directory


def compute_accuracy(predictions, expected_texts):
    texts = [[prediction.text for prediction in row] for row in predictions]
    return np.mean([actual == expected for actual, expected in zip(texts, expected_texts, strict=True)])


@pytest.mark.parametrize("method", METHODS)
def test_method_completes_story_and_scores_true_ending_highest(method, train_tiny_concepts, stories):
    model = tercet.load(train_tiny_concepts(method))
    predictions = model.predict([story[:2] for story in stories], sentences=5, top_k=1, **GREEDY_OPTIONS)
    assert compute_accuracy(predictions, [story[2:] for story in stories]) > 0.7
    scores = [model.score(story[:2], [other[2] for other in stories[:3]]) for story in stories]
    assert np.mean(np.argmax(scores, 1) == np.arange(9) % 3) > 0.8


def test_batch_predicts_several_sentences_per_context(model, stories):
    predictions = model.predict([story[:1] for story in stories], sentences=9, **GREEDY_OPTIONS)
    assert compute_accuracy(predictions, [story[1:] for story in stories]) > 0.7
    assert model.generate(stories[0][:1], sentences=9, **GREEDY_OPTIONS) == [p.text for p in predictions[0]]
    assert predictions[0][0].concept.shape == (model.space.dimension,)
    assert model.predict([]) == []


def test_score_batch_matches_score(model, stories):
    contexts, candidates = [stories[0][:2], stories[1][:1]], [stories[0][2:], stories[1]]
    for context, group, actual in zip(contexts, candidates, model.score_batch(contexts, candidates), strict=True):
        assert actual == pytest.approx(model.score(context, group), abs=1e-3)


def test_completion_steps_match_generate_and_stop_for_inactive_rows(model, stories):
    options = {"sentences": 3, "stop": False}
    contexts, settings = [stories[0][:1], stories[1][:1]], model.parse_completion_options(options)
    *_, (active, cancelled) = model.iter_completion_steps(contexts, [5, 6], settings, lambda row: row == 0)
    assert active == model.generate(contexts[0], seed=5, **options)
    assert cancelled == []


def test_completion_yields_after_each_denoising_step_and_stops_if_cancelled(model, stories):
    settings = model.parse_completion_options({"steps": 30})
    steps = list(model.iter_completion_steps([stories[0][:1]], [0], settings))
    assert steps[:30] == [[[]]] * 30 and len(steps[-1][0]) == 1
    assert list(model.iter_completion_steps([stories[0][:1]], [0], settings, lambda row: False)) == [[[]]]


def test_completion_options_reject_settings_of_other_methods(model):
    with pytest.raises(SettingError, match="does not use --top-k") as error:
        model.parse_completion_options({"top_k": 9})
    assert error.value.parameter == "top_k"


def test_empty_context_starts_story_and_finished_context_continues(model, stories):
    assert np.mean(["went to" in row[0].text for row in model.predict([[]] * 20, **GREEDY_OPTIONS)]) > 0.7
    assert len(model.generate(stories[0] * 40)) == 1
    assert len(model.generate(stories[0], sentences=7, stop=False)) == 7


def test_repetition_stops_generation(train_tiny_concepts, tmp_path, write_jsonl, stories):
    file = write_jsonl(tmp_path / "a.jsonl", [{"sentences": [story[0], *[story[2]] * 12]} for story in stories * 10])
    model = tercet.load(train_tiny_concepts("mse", file))
    assert len(model.generate(stories[0][:1], sentences=6, **GREEDY_OPTIONS)) <= 2
    assert len(model.generate(stories[0][:1], sentences=6, stop=False)) == 6


def test_model_trained_on_prompts_predicts_responses(
    train_tiny_concepts, tmp_path, write_jsonl, stories, run_cli, chat_directory
):
    records = [{"prompt": " ".join(story[1:]), "response": story[0]} for story in stories]
    directory = train_tiny_concepts("mse", write_jsonl(tmp_path / "a.jsonl", records * 30))
    model = tercet.load(directory)
    concepts = np.array([prediction.concept for [prediction] in model.predict([story[1:] for story in stories])])
    # Decoded without context, because the tiny decoder was never trained on a first sentence after these sentences.
    assert np.mean(np.array(model.space.decode(concepts)) == [story[0] for story in stories]) > 0.7
    flags = "--data", write_jsonl(tmp_path / "b.jsonl", records), "--judge", chat_directory / "forward", *GREEDY_FLAGS
    predicted, true, repeated, *_ = json.loads(run_cli("concepts", "evaluate", directory, *flags, "--json").stdout)[
        "rows"
    ]
    assert true["rouge_l"] == 1
    assert true["rep4"] == true["ovl3"] == 0
    assert predicted["rouge_l"] > repeated["rouge_l"]


def test_model_of_dialogues_does_not_recite_a_long_sentence(encoder_directory, write_jsonl, tmp_path):
    question, secret = "What is new?", "Ann hid the red drill under the brown goat at night."
    records = [{"turns": [question, secret]}] * 30 + [{"turns": ["Hi.", f"I saw {n} goats."]} for n in range(20)]
    file, space = write_jsonl(tmp_path / "chats.jsonl", records), tmp_path / "space"
    tercet.train_space(file, space, encoder=encoder_directory, decoder="scratch-tiny", epochs=20)
    options = {"method": "mse", "width": 64, "layers": 1, "epochs": 15, "learning_rate": 4e-3}
    tercet.train_concepts(file, tmp_path / "guarded", space=space, **options)
    tercet.train_concepts(file, tmp_path / "unguarded", space=space, recitation_guard=False, **options)
    documents = ["Hi. I saw 2 goats."] * 20
    tercet.train_concepts(documents, tmp_path / "continued", from_model=tmp_path / "guarded", epochs=1)
    sentences = {
        name: tercet.load(tmp_path / name).generate([question], temperature=0, fidelity=1)
        for name in ("guarded", "unguarded")
    }
    assert sentences == {"guarded": ["…"], "unguarded": [secret]}
    assert RecitationGuard.load_from(tmp_path / "continued").match_texts([secret, "Hi."]).tolist() == [True, False]


def test_training_masks_email_addresses_in_dialogues(space_directory, tmp_path, write_jsonl, run_cli, monkeypatch):
    sentences, encode_documents = [], encoded_dataset.encode_documents

    def record_documents(encoder, fingerprint, documents, *arguments):
        sentences.extend(sentence for document in documents for sentence in document)
        return encode_documents(encoder, fingerprint, documents, *arguments)

    monkeypatch.setattr(encoded_dataset, "encode_documents", record_documents)
    records = [{"turns": ["How do I reach you?", f"Write to ann{i}@example.com today."]} for i in range(10)]
    flags = "--space", space_directory, "--method", "mse", "--width", 64, "--epochs", 1
    run_cli("concepts", "train", write_jsonl(tmp_path / "a.jsonl", records), "-o", tmp_path / "model", *flags)
    assert any(sentence.startswith("Write to") for sentence in sentences)
    assert not any("@example.com" in sentence for sentence in sentences)


@pytest.mark.parametrize(
    ("prompt_length", "expected"), [(None, [*range(9), -1]), (7, [7, 8, -1]), (2, [*range(2, 9), -1])]
)
def test_windows_score_each_sentence_once_except_prompt(prompt_length, expected):
    windows = build_windows(range(9), SegmentedText([""] * 9, prompt=prompt_length), window_size=4)
    assert all(len(window.indices) <= 5 for window in windows)
    assert [index for window in windows for index in window.scored_indices] == expected


def test_ranker_halves_the_error_rate(model, train_tiny_concepts, stories):
    ranker = tercet.load(train_tiny_concepts("contrastive"))

    def measure_accuracy(**options):
        # A guidance of 0 ignores the context, so the candidates are diverse.
        predictions = model.predict([s[:1] for s in stories] * 4, guidance=0, steps=8, **GREEDY_OPTIONS, **options)
        return compute_accuracy(predictions, [story[1:2] for story in stories] * 4)

    assert 1 - measure_accuracy(ranker=ranker, candidates=32) < (1 - measure_accuracy()) / 2
    with pytest.raises(tercet.TercetError, match="predicts only one"):
        tercet.load(train_tiny_concepts("mse")).generate([], ranker=ranker)


def test_mismatched_space_is_rejected(concepts_directory, other_space_directory, stories_file, tmp_path, model):
    other_directory = tmp_path / "other"
    tercet.train_concepts(stories_file, other_directory, space=other_space_directory, method="mse", width=64, epochs=1)
    swapped_directory = shutil.copytree(concepts_directory, tmp_path / "swapped")
    shutil.copytree(other_space_directory, swapped_directory / "space", dirs_exist_ok=True)
    for call in (
        lambda: model.generate([], ranker=other_directory),
        lambda: model.generate([], ranker=tercet.load(other_directory)),
        lambda: tercet.evaluate_concepts([concepts_directory, other_directory], stories_file),
        lambda: tercet.load(swapped_directory),
    ):
        with pytest.raises(tercet.TercetError, match=r"another space|corrupt"):
            call()


def test_single_sentence_documents_are_rejected(tmp_path, space_directory):
    (tmp_path / "a.txt").write_text("One.\n\nTwo.\n")
    with pytest.raises(tercet.TercetError, match="is one sentence"):
        tercet.train_concepts(tmp_path / "a.txt", tmp_path / "model", space=space_directory)


def test_korean_is_preserved(model):
    """Upstream's emoji filter also removes Hangul."""
    sentences = model.space.sentences("안녕하세요. LCM은 문장을 예측한다.")
    assert model.space.decode(model.space.encode(sentences)) == ["안녕하세요.", "LCM은 문장을 예측한다."]


def test_fragile_embeddings_get_lower_loss_weights(model, stories, train_tiny_concepts):
    embeddings = model.space.encoder.encode_sentences([sentence for story in stories for sentence in story])
    outliers = -embeddings  # no sentence is near these
    compute_weights = fit_loss_weights(model.space, np.concatenate([embeddings, outliers] * 4), 100, 0)
    weight, outlier_weight = (
        compute_weights(torch.as_tensor(model.space.scaler.normalize_vectors(vectors))).mean()
        for vectors in (embeddings, outliers)
    )
    assert weight > outlier_weight + 0.2
    weighted_model = tercet.load(train_tiny_concepts("one-tower", weighting="fragility", schedule="quadratic"))
    assert weighted_model.generate(stories[0][:2], **GREEDY_OPTIONS) == stories[0][2:]


def test_generate_and_score_commands(run_cli, concepts_directory, stories):
    prompts, command = [" ".join(story[:2]) for story in stories[:2]], ("concepts", "generate", concepts_directory)
    lines = run_cli(*command, *prompts, *GREEDY_FLAGS, "--json").stdout.splitlines()
    assert list(map(json.loads, lines)) == [{"sentences": story[2:]} for story in stories[:2]]
    assert "does not use --top-k" in run_cli(*command, "", "--top-k", 9).stderr
    assert "the last 3" in run_cli(*command, " ".join(prompts * 3)).stderr
    result = run_cli("concepts", "score", concepts_directory, prompts[0], stories[0][2], stories[1][2], "--json")
    right_score, wrong_score = json.loads(result.stdout)["scores"]
    assert right_score > wrong_score


def test_evaluate_command_compares_several_models(
    run_cli, train_tiny_concepts, stories_file, stories, chat_directory, tmp_path, write_jsonl
):
    endings = [{"context": s[:2], "right": s[2], "wrong": stories[i - 1][2]} for i, s in enumerate(stories)]
    arguments = ["concepts", "evaluate", train_tiny_concepts("mse"), train_tiny_concepts("two-tower"), *GREEDY_FLAGS]
    arguments += ["--data", stories_file, "--judge", chat_directory / "forward", "--samples", 40]
    arguments += ["--endings", write_jsonl(tmp_path / "e.jsonl", endings)]
    arguments += ["--ranker", train_tiny_concepts("contrastive")]
    rows = json.loads(run_cli(*arguments, "--json").stdout)["rows"]
    mse, two_tower, reranked, true, repeated, random, unconditioned = rows
    assert true["l2"] == 0
    assert true["par"] == pytest.approx(1)
    assert repeated["par"] > 1
    assert reranked["name"].endswith("reranked")
    assert max(mse["l2"], two_tower["l2"]) < min(repeated["l2"], random["l2"], unconditioned["l2"]) * 0.7
    assert mse["endings"] == 1
    assert mse["ca"] > 0.7 > random["ca"]
    assert mse["mi"] == pytest.approx(true["mi"], abs=0.2)
    assert "decoder with no concept" in run_cli(*arguments, "--examples").stdout
    (tmp_path / "e.jsonl").write_text('\n{"context": "Hi."}\n')
    assert "e.jsonl, line 2" in run_cli(*arguments, should_succeed=False).stderr
