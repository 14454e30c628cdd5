"""SONAR's loader, on a tiny random model of its architecture, against the calls that its ports document."""

import numpy as np
import pytest
import torch
from transformers.modeling_outputs import BaseModelOutput

import tercet
from tercet.concepts.space.sonar import SonarEncoder

SENTENCES = ["Ann went to the farm.", "Bo sat."]


@pytest.mark.parametrize("encoder_name", ["complete", "encoder-only"])
@torch.no_grad()
def test_sonar_matches_transformers(
    encoder_name, sonar_directory, sonar_network, sonar_tokenizer, run_cli, stories_file, tmp_path, monkeypatch
):
    monkeypatch.setattr("tercet.concepts.space.sonar._MAX_TOKENS", 8)
    flags = (
        "--sonar",
        "kor_Hang",
        "--encoder",
        sonar_directory / encoder_name,
        "--decoder",
        sonar_directory / "complete",
    )
    assert "CC-BY-NC" in run_cli("concepts", "space", stories_file, "-o", tmp_path / "space", *flags).stderr
    space = tercet.load(tmp_path / "space")
    with pytest.raises(tercet.TercetError, match="is SONAR"):
        space.get_conditional_decoder()

    sonar_tokenizer.src_lang = "kor_Hang"
    batch = sonar_tokenizer(SENTENCES, return_tensors="pt", padding=True)
    language_token = sonar_tokenizer.convert_tokens_to_ids("kor_Hang")
    assert batch.input_ids[0, [0, -1]].tolist() == [language_token, sonar_tokenizer.eos_token_id]
    states, mask = sonar_network.get_encoder()(**batch).last_hidden_state, batch.attention_mask[..., None]
    vectors = (states * mask).sum(1) / mask.sum(1)
    np.testing.assert_allclose(space.encode(SENTENCES), vectors, atol=1e-4)

    expected_tokens = sonar_network.generate(
        encoder_outputs=BaseModelOutput(vectors[:, None]),
        forced_bos_token_id=language_token,
        num_beams=5,
        min_new_tokens=2,
        max_new_tokens=9,
    )
    assert space.decode(vectors.numpy()) == sonar_tokenizer.batch_decode(expected_tokens, skip_special_tokens=True)

    with torch.enable_grad():
        tercet.train_concepts(stories_file, tmp_path / "model", space=tmp_path / "space", width=64, epochs=1)
    assert len(tercet.load(tmp_path / "model").generate(SENTENCES, sentences=2, stop=False)) == 2


def test_encoder_fingerprint_is_stable(sonar_directory):
    """The fingerprint is part of the key of every cached corpus."""
    encoder = SonarEncoder(sonar_directory / "encoder-only", "eng_Latn", torch.device("cpu"))
    for parameter in encoder.network.parameters():
        torch.nn.init.ones_(parameter)  # random weights could differ between platforms
    assert encoder.compute_fingerprint()[:16] == "1191b8ee3e855b83"


def test_invalid_language_or_model_is_rejected(sonar_directory, stories_file, encoder_directory, tmp_path):
    for options, message in (
        ({"sonar": "ko", "encoder": sonar_directory / "complete"}, "Try kor_Hang"),
        ({"sonar": "eng_Latn", "encoder": sonar_directory / "encoder-only"}, "does not contain SONAR's decoder"),
        ({"sonar": "eng_Latn", "encoder": encoder_directory}, "not SONAR"),
    ):
        with pytest.raises(tercet.TercetError, match=message):
            tercet.train_space(stories_file, tmp_path / "space", **options)
