"""The lexical layer: reconstruction from the vector that models predict, and the decoder's loss on predictions."""

import signal

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import tercet
from tercet.concepts.backends import to_numpy
from tercet.concepts.space.adapter import build_conditioning
from tercet.concepts.space.lexical import LexicalEvidence
from tercet.concepts.train import lexical as lexical_training
from tercet.concepts.train.encoded_dataset import EncodedShard
from tercet.concepts.train.objective import DecoderObjective, DecoderTrainingContext, Passage
from tercet.concepts.train.trainable_space import TrainableSpace
from tercet.metrics.vectors import compute_cosines
from tercet.training import default_bases
from tercet.training.checkpoint import load_checkpoint, save_checkpoint
from tercet.training.softmax import compute_sampled_cross_entropy

WORDS = [consonant + vowel + "n" for consonant in "bdklm" for vowel in "aeio"]


def create_sentences(count, seed):
    """Random word sequences, so that only the vector can supply the words and their order."""
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(3, 5), replace=False)) + "." for _ in range(count)]


@pytest.fixture(scope="module")
def hash_encoder_class():
    """A pretrained encoder that knows nothing of a sentence's words: its vector depends on a hash of the text."""

    class HashEncoder(torch.nn.Module):
        def forward(self, sentences):
            return np.array([np.random.default_rng(list(text.encode())).standard_normal(128) for text in sentences])

    return HashEncoder


@pytest.fixture(scope="module")
def space(space_directory):
    return tercet.load(space_directory)


@pytest.fixture(scope="module")
def torch_space(space_directory):
    return TrainableSpace.load(space_directory, "cpu")


def test_default_vector_is_all_predicted_and_carries_unseen_word_order(hash_encoder_class, tmp_path):
    sentences = create_sentences(600, 0)
    options = {"encoder": hash_encoder_class, "decoder": "scratch-tiny", "epochs": 8}
    tercet.train_space(sentences, tmp_path / "space", **options)
    space = tercet.load(tmp_path / "space", extensions=[hash_encoder_class])
    unseen = [sentence for sentence in create_sentences(40, 1) if sentence not in sentences]
    vectors = space.encode(unseen)
    assert vectors.shape[1] == space.meaning_width == 128
    assert np.mean(np.array(space.decode(vectors)) == unseen) > 0.7


def test_vector_stays_within_a_fixed_angle_of_the_pretrained_embedding(space, stories):
    sentences, residual_norm = stories[0], float(space.lexical.network.residual_norm)
    cosines = compute_cosines(space.encoder.encode_sentences(sentences), space.backbone.encode_sentences(sentences))
    assert cosines.min() >= (1 - residual_norm**2) ** 0.5 - 1e-6  # a tangent to the sphere of radius λ
    assert 0 < residual_norm < 1


def test_encoding_is_the_same_in_any_batch_and_backend(space, torch_space, stories):
    sentences = ["I", "a", *stories[0], "The goat " * 60]
    expected = to_numpy(torch_space.embed_batch(sentences))
    np.testing.assert_allclose(space.encoder.encode_sentences(sentences), expected, atol=2e-3)
    np.testing.assert_allclose(space.encoder.encode_sentences(sentences[1:2]), expected[1:2], atol=2e-3)
    assert space.encoder.compute_fingerprint() == torch_space.encoder.compute_fingerprint()
    assert space.encoder.compute_fingerprint() != space.backbone.compute_fingerprint()


def test_incremental_evidence_matches_teacher_forcing(space, stories):
    layer, concepts = space.lexical, space.encode_concepts(stories[0][:2])
    conditioning = build_conditioning(concepts, *[space.xp.full_like(concepts[:, 0], 0.8)] * 2)
    tokens = layer.tokenize_sentences(stories[0][1:2])[0]
    queries = layer.network.compute_evidence(conditioning[1:], *layer.bind_tokens([tokens]).prefix)[0]
    expected = to_numpy(queries @ layer.network.embeddings[layer.network.token_rows].T)
    evidence = LexicalEvidence(layer.network, conditioning)
    for position, token in enumerate(tokens):
        np.testing.assert_allclose(to_numpy(evidence.compute_logits())[1], expected[position], atol=1e-3)
        evidence.append_tokens([1, 1], [0, token])
    assert not to_numpy(LexicalEvidence(layer.network, 0 * conditioning).compute_logits()).any()


@torch.no_grad()
def test_training_loss_matches_the_logits_of_decoding(torch_space, stories):
    sentence, decoder = stories[0][0], torch_space.get_conditional_decoder()
    corpus = EncodedShard([sentence], torch_space.encoder.encode_sentences([sentence]), {0: range(1)})
    objective = DecoderObjective(DecoderTrainingContext(decoder, torch_space.scaler, int), corpus)
    concepts, one = torch_space.encode_concepts([sentence]), torch.ones(1)
    features, _ = objective._compute_features([Passage(range(1))], concepts, one)
    batch = decoder.start_batch([decoder.prompt_builder.prefix_tokens], build_conditioning(concepts, one, 0 * one))
    np.testing.assert_allclose(batch.logits, features[:1] @ objective.context.get_output_weight().T, atol=0.2)


def test_rare_tokens_share_rows_and_the_newline_is_the_boundary():
    rows = lexical_training._assign_rows(torch.arange(40, 0, -1), newline_token=30, row_count=16)
    assert rows[30] == 0 and rows[:13].tolist() == list(range(1, 14))
    assert set(rows[13:].tolist()) == {0, 14, 15}


def test_sampled_cross_entropy_estimates_the_exact_one():
    torch.manual_seed(0)
    logits, targets = torch.randn(4, 2000), torch.tensor([0, 5, 5, 1999])
    actual = compute_sampled_cross_entropy(lambda tokens: logits[:, tokens], torch.full((2000,), 0.5), targets)
    torch.testing.assert_close(
        actual, torch.nn.functional.cross_entropy(logits, targets, reduction="none"), atol=0.15, rtol=0
    )


def test_contrastive_bank_does_not_store_the_lexical_part(train_tiny_concepts, space, stories):
    bank = load_file(train_tiny_concepts("contrastive") / "model.safetensors")["bank"][1:].float().numpy()
    sentences = sorted({sentence for story in stories for sentence in story})
    backbone_concepts = to_numpy(space.scaler.normalize_vectors(space.backbone.encode_sentences(sentences)))
    assert compute_cosines(bank[:, None], backbone_concepts[None]).max(1).min() > 0.999
    assert compute_cosines(bank[:, None], to_numpy(space.encode_concepts(sentences))[None]).max() < 0.99


def test_decoder_loss_trains_diffusion_too(train_tiny_concepts, stories):
    directory = train_tiny_concepts("two-tower", decoder_loss=0.5)
    assert tercet.load(directory).generate(stories[0][:2], temperature=0, fidelity=1) == stories[0][2:]
    losses = [
        tercet.storage.read_manifest(path).results["two-tower"]["initial_validation_loss"]
        for path in (directory, train_tiny_concepts("two-tower"))
    ]
    assert losses[0] > losses[1] + 0.01


def test_decoder_loss_requires_a_predicting_method_and_a_lexical_layer(stories_file, encoder_directory, tmp_path):
    options = {"encoder": encoder_directory, "decoder": "scratch-tiny", "epochs": 1, "lexical": False}
    tercet.train_space(stories_file, tmp_path / "space", **options)
    assert tercet.load(tmp_path / "space").lexical is None
    for keywords, message in (
        ({"method": "sonar-llm"}, "no lexical layer"),
        ({"method": "quant-d", "decoder_loss": 1}, "requires the method"),
    ):
        with pytest.raises(tercet.TercetError, match=message):
            tercet.train_concepts(stories_file, tmp_path / "model", space=tmp_path / "space", **keywords)


def interrupt_training(monkeypatch, *arguments, **options):
    def send_sigint(progress_fraction):
        signal.raise_signal(signal.SIGINT)
        return 1.0

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tercet.training.trainer.compute_learning_rate_factor", send_sigint)
        tercet.train_space(*arguments, **options)


def test_run_of_format_7_resumes_with_its_defaults(
    stories_file, encoder_directory, space_directory, tmp_path, monkeypatch
):
    """Its checkpoint has no choices and no fingerprint suffix. It had a token code, and another default decoder."""
    old_decoder, output = str(space_directory / "decoder"), tmp_path / "space"
    options = {"encoder": encoder_directory, "epochs": 1, "resume": True}
    monkeypatch.setattr(default_bases, "ENGLISH_DECODER", old_decoder)
    interrupt_training(monkeypatch, stories_file, output, wording=True, lexical=False, **options)
    [file] = tmp_path.rglob("decoder.safetensors")
    state, groups = load_checkpoint(file)
    state.choices, state.fingerprint = {}, state.fingerprint.partition("-")[0]
    save_checkpoint(
        file, state, {name: {key: tensor.clone() for key, tensor in group.items()} for name, group in groups.items()}
    )
    monkeypatch.setattr(default_bases, "ENGLISH_DECODER", "absent")
    monkeypatch.setattr(default_bases, "FORMAT_7_DECODER", old_decoder)
    manifest = tercet.train_space(stories_file, output, **options)
    assert (manifest.settings["decoder"], manifest.data["width"], "lexical" in manifest.results) == (
        old_decoder,
        1024,
        False,
    )


def test_interrupted_lexical_stage_resumes_only_with_the_same_settings(
    stories_file, encoder_directory, tmp_path, monkeypatch
):
    options = {"encoder": encoder_directory, "decoder": "scratch-tiny", "epochs": 1, "resume": True}
    interrupt_training(monkeypatch, stories_file, tmp_path / "space", **options)
    for changed in ({"wording": True}, {"lexical": False}):
        with pytest.raises(tercet.TercetError, match="other data or settings"):
            tercet.train_space(stories_file, tmp_path / "space", **options | changed)
    assert tercet.train_space(stories_file, tmp_path / "space", **options).results["lexical"]["epochs"] == 1


def test_unavailable_korean_decoder_falls_back_to_a_new_model(encoder_directory, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.setattr(default_bases, "MULTILINGUAL_BASE", str(tmp_path / "empty"))
    documents = [f"오늘 염소가 {index}마리 왔어요." for index in range(200)]
    manifest = tercet.train_space(documents, tmp_path / "space", encoder=encoder_directory, epochs=1)
    assert (manifest.settings["decoder"], manifest.settings["lexical"]) == ("scratch-small", True)


def test_continued_space_cannot_drop_its_lexical_layer(space_directory, stories_file, tmp_path):
    with pytest.raises(tercet.TercetError, match="Omit --no-lexical"):
        tercet.train_space(stories_file, tmp_path / "space", from_model=space_directory, lexical=False)


def test_interrupted_continuation_resumes_with_its_lexical_layer(space_directory, stories_file, tmp_path, monkeypatch):
    options = {"from_model": space_directory, "epochs": 1, "resume": True}
    interrupt_training(monkeypatch, stories_file, tmp_path / "space", **options)
    assert tercet.train_space(stories_file, tmp_path / "space", **options).settings["lexical"]


def test_cpu_trains_only_the_top_layers_of_a_large_decoder(space_directory, stories_file, tmp_path, monkeypatch):
    monkeypatch.setattr(default_bases, "_MAX_FULLY_TRAINED_PARAMETERS", 1)
    monkeypatch.setattr(default_bases, "_MAX_PARTLY_TRAINED_PARAMETERS", 1)
    documents = create_sentences(100, 0)
    tercet.train_space(documents, tmp_path / "space", from_model=space_directory, epochs=1, device="cpu")
    before, after = (load_file(path / "decoder/model.safetensors") for path in (space_directory, tmp_path / "space"))
    changed_layers = {key.split(".")[2] for key in before if ".h." in key and not before[key].equal(after[key])}
    assert changed_layers == {"1"}
