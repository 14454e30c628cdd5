"""Encoding and decoding with a trained space, and its components."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

import tercet
from tercet.concepts.backends import convert_like, numpy_backend, to_numpy, torch_backend
from tercet.concepts.evaluation.fragility import add_scaled_noise
from tercet.concepts.space.adapter import build_conditioning
from tercet.concepts.space.decoder import DecodingOptions
from tercet.concepts.space.lexical import LexicalEvidence
from tercet.concepts.space.noise import NoiseEstimator
from tercet.concepts.space.quantizer import dequantize_codes, quantize_vectors
from tercet.concepts.space.scaler import Scaler
from tercet.inference.steps import run_steps
from tercet.lm.torch_engine import TorchEngine


@pytest.fixture(scope="module")
def space(space_directory):
    return tercet.load(space_directory)


@pytest.fixture(scope="module")
def normalizer(space_directory):
    return Tokenizer.from_file(str(space_directory / "decoder/tokenizer.json")).normalizer


@pytest.fixture(scope="module")
def sentences(stories):
    return sorted({sentence for story in stories for sentence in story})


def test_scaler_uses_median_and_interquartile_range():
    """Upstream's percentiles are 1/100 of the intended ones, which makes the scale of Laplace data 2.9x too large."""
    scaler = Scaler(numpy_backend, 2)
    scaler.fit_vectors(np.random.default_rng(0).laplace([5, -1], 1, (20_000, 2)))
    np.testing.assert_allclose([scaler.median, scaler.scale], [[5, -1], [0.7413 * 2 * np.log(2)] * 2], atol=0.05)


@pytest.mark.parametrize("alpha", [0, 0.3, 0.7])
def test_noise_estimator_recovers_noise_level(alpha):
    torch.manual_seed(0)
    deviations = torch.logspace(-1.5, 0, 200)
    mixing = (deviations / deviations.square().mean().sqrt())[:, None] * torch.linalg.qr(torch.randn(200, 200)).Q
    estimator = NoiseEstimator(torch_backend, 200)
    estimator.fit_concepts(torch.randn(5000, 200) @ mixing)
    noised = (1 - alpha) ** 0.5 * torch.randn(300, 200) @ mixing + alpha**0.5 * torch.randn(300, 200)
    assert estimator.estimate_amplitudes(noised).square().median().item() == pytest.approx(1 - alpha, abs=0.05)


@pytest.mark.parametrize("xp", [numpy_backend, torch_backend], ids=["numpy", "torch"])
def test_quantization_matches_faiss(xp):
    import faiss

    vectors = np.random.default_rng(0).standard_normal((700, 12), np.float32)
    reference = faiss.ResidualQuantizer(12, 5, 4)
    reference.max_beam_size = 1
    reference.train(vectors)
    codebooks = xp.asarray(faiss.vector_to_array(reference.codebooks).reshape(5, 16, 12))
    actual = dequantize_codes(quantize_vectors(xp.asarray(vectors), codebooks), codebooks)
    np.testing.assert_allclose(actual, reference.decode(reference.compute_codes(vectors)), atol=1e-4)


@settings(max_examples=25)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufffd"), max_size=30))
def test_any_sentence_round_trips(space, normalizer, text):
    expected = normalizer.normalize_str(" " + text)[1:]
    assert space.decode(space.encode([text])) == [expected]


def test_token_code_is_robust_to_noise_and_quantization(space, sentences):
    held_out = ["Zed sold a red plum to the goat.", "오늘 비가 와요.", "x = 1\ny = 2"]
    assert space.decode(add_scaled_noise(space, space.encode(held_out), 0.3, np.random.default_rng(0))) == held_out
    vectors = space.encode(sentences)
    codes = space.quantize(vectors)
    assert codes.shape == (len(sentences), 2, 48)
    assert space.decode(space.dequantize(codes)) == sentences
    errors = [np.linalg.norm(space.dequantize(codes[..., :depth]) - vectors) for depth in (1, 4, 48)]
    assert errors == sorted(errors, reverse=True)


def test_semantic_embedding_decodes_without_token_code(space, sentences):
    vectors = space.encode(sentences)
    np.testing.assert_allclose(vectors[:1], space.encode(sentences[:1]), atol=1e-5)
    decoded = space.decode(vectors[:, : space.meaning_width])
    assert np.mean(np.array(decoded) == sentences) > 0.9
    vectors[:, space.meaning_width :] = 0
    assert space.decode(vectors) == decoded


def test_mean_of_two_vectors_decodes_from_semantic_embedding(space, sentences):
    vectors = space.encode(sentences)
    midpoints = (vectors[:-1] + vectors[1:]) / 2
    assert np.mean(np.array(space.decode(midpoints)) == space.decode(midpoints[:, : space.meaning_width])) > 0.9


def test_reranking_selects_nearest_candidate_absent_from_context(space, sentences, monkeypatch):
    target, other = sentences[0], sentences[-1]

    def iter_fixed_steps(*arguments):
        yield
        return [[other, target], [target, other]]

    monkeypatch.setattr(space.decoder, "iter_decoding_steps", iter_fixed_steps)
    embeddings = space.encoder.encode_sentences([target, target])
    selected, concepts = run_steps(
        space.iter_decoding_steps(embeddings, [[], [target]], DecodingOptions(candidate_count=2), [0, 0])
    )
    assert selected == [target, other]
    np.testing.assert_allclose(to_numpy(concepts), to_numpy(space.encode_concepts(selected)), atol=1e-3)


def test_int8_decoding_matches_float32(space_directory, space, sentences):
    float32_space = tercet.load(space_directory, precision="float32")
    assert isinstance(float32_space.decoder.engine, TorchEngine)
    embeddings = space.encode(sentences)[:, : space.meaning_width]
    contexts = [sentences[: row % 3] for row in range(len(sentences))]
    assert np.mean(np.array(float32_space.decode(embeddings, contexts)) == space.decode(embeddings, contexts)) > 0.9


@pytest.mark.filterwarnings("error")
def test_numpy_matches_torch(space_directory, sentences):
    def compute_outputs(precision):
        space = tercet.load(space_directory, device="cpu", precision=precision)
        vectors = add_scaled_noise(space, space.encode(sentences), 0.2, np.random.default_rng(0))
        concepts = space.scaler.normalize_vectors(vectors)[:, : space.meaning_width]
        amplitudes, adapter = space.noise_estimator.estimate_amplitudes(concepts), space.decoder.adapter
        offsets = adapter.compute_residual_offsets(build_conditioning(concepts, amplitudes, 0 * amplitudes))
        arrays = (
            vectors,
            amplitudes,
            offsets,
            adapter.compute_gate(offsets[0]),
            space.dequantize(space.quantize(vectors)),
        )
        return space.xp, list(map(to_numpy, arrays)), space.decode(vectors)

    actual_backend, actual_arrays, actual_sentences = compute_outputs("auto")
    expected_backend, expected_arrays, expected_sentences = compute_outputs("float32")
    assert (actual_backend, expected_backend) == (numpy_backend, torch_backend)
    assert actual_sentences == expected_sentences == sentences
    for actual, expected in zip(actual_arrays, expected_arrays, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-3, strict=True)


@pytest.mark.parametrize("tokens", [[70, 80, 90], [70, 80, 70]], ids=["distinct sequences", "equal sequences"])
def test_conditioned_logits_match_their_formula(space, sentences, tokens):
    decoder, concepts = space.decoder, space.encode_concepts(sentences[:2])
    conditioning = build_conditioning(concepts, *[space.xp.ones_like(concepts[:, 0])] * 2)
    prompts, offsets = (
        [decoder.prompt_builder.prefix_tokens] * 2,
        decoder.adapter.compute_residual_offsets(conditioning),
    )
    batch, plain_batch = (
        decoder.start_batch(prompts, conditioning),
        decoder.engine.prefill_batch(prompts, to_numpy(offsets)),
    )
    parent_indices = [1, 0, 1]
    batch.append_tokens(parent_indices, tokens)
    plain_batch.append_tokens(parent_indices, tokens)
    gates = to_numpy(decoder.adapter.compute_gate(convert_like(plain_batch.hidden_states, concepts)))
    biases = gates * to_numpy(conditioning[:, :-1] @ decoder.adapter.vocabulary_projection.T)[parent_indices]
    biases[range(3), tokens] = np.minimum(biases[range(3), tokens], 0) - 1
    evidence = LexicalEvidence(space.lexical.network, conditioning)
    evidence.append_tokens(parent_indices, tokens)
    biases += to_numpy(evidence.compute_logits())
    for _ in range(2):  # a second read must not add the biases again
        np.testing.assert_allclose(batch.logits, plain_batch.logits + biases, atol=1e-3)


def test_decoder_loads_on_first_use_unless_the_space_was_replaced(space_directory, tmp_path, sentences):
    directory = shutil.copytree(space_directory, tmp_path / "space")
    space = tercet.load(directory)
    shutil.rmtree(directory / "decoder")
    embeddings = space.encoder.encode_sentences(sentences)
    (directory / "tercet.json").write_text("{}")
    with pytest.raises(tercet.TercetError, match="replaced or removed"):
        space.decode(embeddings)


def test_invalid_precision_is_rejected_on_load(space_directory):
    with pytest.raises(tercet.TercetError, match="--precision"):
        tercet.load(space_directory, precision="int4")


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        (np.zeros((2, 5)), "rows of 1024"),
        (np.full((1, 1024), np.nan), "Vector 0 contains NaN"),
        ([["a"]], "rows of 1024"),
    ],
)
def test_invalid_vectors_are_rejected(space, vectors, message):
    with pytest.raises(tercet.TercetError, match=message):
        space.decode(vectors)


@pytest.mark.parametrize(("word_count", "max_tokens"), [(300, 256), (2000, 1024)])
def test_sentence_over_token_limit_is_rejected(space, word_count, max_tokens):
    with pytest.raises(tercet.TercetError, match=rf"\b{max_tokens}\. Split it"):
        space.encode(["The" + " goat" * word_count])


def test_encode_command_splits_sentence_over_token_limit(run_cli, space_directory, tmp_path):
    text = "가나다라 " * 35
    (tmp_path / "a.txt").write_text(text, "utf-8")
    result = run_cli("concepts", "encode", space_directory, tmp_path / "a.txt", "-o", tmp_path / "a.npy", "--wording")
    assert "split further" in result.stderr
    assert run_cli("concepts", "decode", space_directory, tmp_path / "a.npy").stdout.split() == text.split()


def test_conditioning_is_isolated_between_threads(space_directory, sentences):
    space = tercet.load(space_directory, precision="float32")
    embeddings = space.encode(sentences)[:, : space.meaning_width]
    with ThreadPoolExecutor(3) as executor:
        assert list(executor.map(space.decode, embeddings)) == list(map(space.decode, embeddings))


def test_encode_and_decode_commands_round_trip(run_cli, space_directory, tmp_path):
    (tmp_path / "a.txt").write_text("Ann ran. 비가 와요.\n\nBo sat.\n", "utf-8")
    (tmp_path / "a.npy").touch()
    run_cli("concepts", "encode", space_directory, tmp_path / "a.txt", "-o", tmp_path / "a.npy", "--wording", "--force")
    assert np.load(tmp_path / "a.npy").shape == (3, 1024)
    result = run_cli("concepts", "decode", space_directory, tmp_path / "a.npy")
    assert result.stdout == "Ann ran.\n비가 와요.\nBo sat.\n"


def test_encode_command_omits_the_token_code_by_default(run_cli, space_directory, tmp_path):
    space, sentences = tercet.load(space_directory), ["Ann ran.", "Bo sat."]
    (tmp_path / "a.txt").write_text(" ".join(sentences))
    result = run_cli("concepts", "encode", space_directory, tmp_path / "a.txt", "-o", tmp_path / "a.npy", "--json")
    assert json.loads(result.stdout) == {"rows": 2, "width": space.meaning_width}
    expected = space.encode(sentences)[:, : space.meaning_width]
    assert np.array_equal(np.load(tmp_path / "a.npy"), expected)
    result = run_cli("concepts", "decode", space_directory, tmp_path / "a.npy", "--json")
    assert json.loads(result.stdout)["sentences"] == space.decode(expected)


def test_encode_and_decode_commands_reject_invalid_files(run_cli, space_directory, tmp_path):
    text_file, array_file = tmp_path / "a.txt", tmp_path / "b.npy"
    text_file.write_text("Ann ran.\n")
    np.save(array_file, np.zeros((2, 7)))
    for command, arguments, message in (
        ("decode", [array_file], "b.npy: The vectors have shape (2, 7)"),
        ("decode", [text_file], "not a complete numeric .npy"),
        ("encode", [text_file, "-o", text_file], "also an input"),
    ):
        assert message in run_cli("concepts", command, space_directory, *arguments, should_succeed=False).stderr


def test_inspect_command_reports_metrics_and_plot(run_cli, space_directory, stories_file, tmp_path):
    endpoints = "Ann went to the farm.", "The drill was red."
    arguments = "concepts", "inspect", space_directory, stories_file, "--between", *endpoints
    (tmp_path / "a.png").touch()
    inspection = json.loads(run_cli(*arguments, "--json", "--plot", tmp_path / "a.png", "--force").stdout)
    assert inspection["autobleu"] > 90
    assert inspection["by_noise"]["0.1"] > inspection["by_noise"]["0.9"]
    assert inspection["by_depth"]["48"] > inspection["by_depth"]["1"]
    assert (tmp_path / "a.png").read_bytes()[1:4] == b"PNG"
    assert (inspection["line"][0]["sentence"], inspection["line"][-1]["sentence"]) == endpoints
    assert f"AutoBLEU {inspection['autobleu']:.1f}," in run_cli(*arguments).stdout
