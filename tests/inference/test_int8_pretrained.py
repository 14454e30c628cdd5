"""The int8 kernels against transformers in float32, on trained weights, whose activations have outlier channels."""

from typing import NamedTuple

import numpy as np
import pytest
import torch

from tercet.engines import load_causal_model, load_sentence_encoder
from tercet.inference.examples import Example
from tercet.inference.int8.bert import Int8SentenceEncoder
from tercet.lm import names
from tercet.lm.encoder import load_encoder
from tercet.lm.model import LanguageModel
from tercet.storage.migrations import FORMAT_7_DECODER

CPU = torch.device("cpu")
TEXTS = {  # disjoint from the calibration texts and the encoder's probe sentences
    "english": [
        "The committee met on Tuesday to review the budget, and postponed its vote until the auditors had reported.",
        "Preheat the oven to 200 degrees, slice the onions thinly, and roast them with olive oil for 25 minutes.",
        "If the train is late again tomorrow, could you tell Marcus that I will join the meeting by phone?",
        "Glaciers form where more snow falls in winter than melts in summer, and they move under their own weight.",
        "She opened the letter twice, read it aloud to her brother, and then locked it in the top drawer of her desk.",
    ],
    "korean": [
        "내일 아침 회의는 열 시에 시작하니까 늦지 마세요.",
        "도서관에서 빌린 책을 다음 주까지 반납해야 합니다.",
        "김치찌개를 끓이려면 먼저 돼지고기를 볶아야 해요.",
    ],
}


class ErrorLimits(NamedTuple):
    max_log_prob_error: float  # mean absolute, in nats per token
    max_kl_divergence: float  # nats per token
    min_top1_agreement: float


# The comments give the values with AVX2's 7-bit activations, the least accurate kernels. The error limits are about
# 1.35 times those: removing the channel scales, the calibration or the Hadamard rotation exceeds them.
ERROR_LIMITS = {
    (names.ENGLISH_BASE, "english"): ErrorLimits(0.15, 0.014, 0.86),  # 0.111, 0.0102, 0.92
    (names.ENGLISH_BASE, "korean"): ErrorLimits(0.155, 0.023, 0.87),  # 0.117, 0.0168, 0.93
    (FORMAT_7_DECODER, "english"): ErrorLimits(0.085, 0.0045, 0.90),  # 0.064, 0.0033, 0.96
    (FORMAT_7_DECODER, "korean"): ErrorLimits(0.07, 0.0032, 0.89),  # 0.051, 0.0022, 0.94
}
MIN_MEAN_COSINES = {"english": 0.9991, "korean": 0.99865}  # 0.99932, 0.99887


@pytest.fixture(scope="module", params=[names.ENGLISH_BASE, FORMAT_7_DECODER])
def model_name(request):
    return request.param


@pytest.fixture(scope="module")
def model(model_name, download_model):
    return LanguageModel.load_pretrained(download_model(model_name), CPU)


@pytest.fixture(scope="module")
def engine(model_name, download_model):
    return load_causal_model(download_model(model_name), "cpu", "int8").engine


@pytest.mark.parametrize("language", TEXTS)
@torch.no_grad()
def test_language_model_matches_float32(model_name, model, engine, language):
    limits = ERROR_LIMITS[model_name, language]
    [tokens] = model.encode_texts([" ".join(TEXTS[language])])
    expected = model.network(torch.tensor([tokens])).logits[0, :-1].log_softmax(-1)

    examples = [Example.from_continuation(tokens[:1], tokens[1:])]
    expected_targets = expected[range(len(expected)), tokens[1:]].numpy()
    error, two_plane_error = (
        np.abs(engine.compute_token_log_probs(examples, plane_count)[0] - expected_targets).mean()
        for plane_count in (1, 2)
    )
    assert two_plane_error < error < limits.max_log_prob_error

    batch, logits = engine.prefill_batch([tokens[:1]]), []
    for token in tokens[1:]:
        logits.append(batch.logits[0].copy())
        batch.append_tokens([0], [token])
    actual = torch.tensor(np.array(logits)).log_softmax(-1)
    assert (expected.exp() * (expected - actual)).sum(1).mean() < limits.max_kl_divergence
    assert (actual.argmax(1) == expected.argmax(1)).float().mean() > limits.min_top1_agreement


@pytest.mark.parametrize("language", TEXTS)
@torch.no_grad()
def test_sentence_encoder_matches_float32(language, download_model):
    encoder, sentences = load_encoder(download_model(names.ENGLISH_ENCODER), CPU), TEXTS[language]
    inputs = encoder.tokenizer(sentences, padding=True, return_tensors="pt")
    expected = (encoder.network(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
    int8_encoder = load_sentence_encoder(names.ENGLISH_ENCODER, "cpu")
    assert isinstance(int8_encoder, Int8SentenceEncoder)
    assert int8_encoder.compute_fingerprint() == encoder.compute_fingerprint()
    actual = int8_encoder.encode_sentences(sentences)
    cosines = torch.cosine_similarity(torch.tensor(actual), expected)
    assert cosines.mean() > MIN_MEAN_COSINES[language]
    assert cosines.min() > 0.998
    np.testing.assert_array_equal(encoder.encode_sentences(sentences), actual)  # converted in memory
