import pytest
import tokenizers
import torch
from transformers import AutoModelForCausalLM

import tercet
from tercet.concepts.space.prompts import PromptBuilder
from tercet.lm import checks
from tercet.lm.model import LanguageModel
from tercet.lm.sequences import CachedSequenceBatch, UncachedSequenceBatch
from tercet.lm.torch_engine import TorchEngine
from tercet.training.bases import load_base

CPU = torch.device("cpu")
PROMPTS = [[5, 9, 200, 31, 4], [7, 8]]
ARCHITECTURES = {
    "mamba": {"state_size": 4},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "falcon_h1": {
        "lm_head_multiplier": 0.3,
        "mamba_d_ssm": 64,
        "mamba_n_heads": 4,
        "mamba_d_state": 8,
        "mamba_chunk_size": 8,
    },
}


@pytest.mark.parametrize("family", ARCHITECTURES)
@torch.no_grad()
def test_recurrent_and_hybrid_models_match_plain_forward_pass(save_base, family):
    model = checks.load_checked_model(save_base(family, **ARCHITECTURES[family]), CPU, "--base")
    batch = TorchEngine(model).prefill_batch(PROMPTS)
    batch.append_tokens([1, 0, 1], [10, 11, 12])
    sequences = [[*PROMPTS[1], 10], [*PROMPTS[0], 11], [*PROMPTS[1], 12]]
    expected = torch.stack([model.network(torch.tensor([tokens])).logits[0, -1] for tokens in sequences])
    torch.testing.assert_close(batch.device_logits, expected, atol=2e-3, rtol=0)
    assert not checks.is_branch_mask_exact(model)


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3"])
def test_attention_models_support_cache_and_branch_mask(build_random_model, family):
    model = build_random_model(family)
    assert checks.is_cache_exact(model) and checks.is_branch_mask_exact(model)


def test_uncached_and_cached_batches_apply_same_residual_offsets(build_random_model):
    model, offsets = build_random_model("llama"), torch.randn(2, 2, 128)
    cached, uncached = (
        CachedSequenceBatch(model, PROMPTS, residual_offsets=offsets),
        UncachedSequenceBatch(model, PROMPTS, offsets),
    )
    for batch in (cached, uncached):
        batch.append_tokens([1, 0, 1], [10, 11, 12])
    torch.testing.assert_close(uncached.logits, cached.logits, atol=1e-4, rtol=0)


def test_reinforce_scores_replies_separately_on_convolutional_model(save_base, write_jsonl, tmp_path, monkeypatch):
    file = write_jsonl(tmp_path / "a.jsonl", [{"turns": ["do you like plums?", "yes"]}] * 2)
    tercet.train_chat(file, tmp_path / "m", base=save_base("lfm2", **ARCHITECTURES["lfm2"]), epochs=1)
    monkeypatch.delattr("tercet.chat.train.reinforce.pack_branches")
    assert tercet.reinforce_chat(tmp_path / "m", file, tmp_path / "tuned", group=2).results["policy"]["steps"] == 1


def test_unknown_logit_transform_is_rejected(save_base, monkeypatch):
    monkeypatch.setattr(LanguageModel, "postprocess_logits", lambda self, logits: logits)
    with pytest.raises(tercet.TercetError, match="transforms its logits"):
        tercet.ChatModel.load(save_base("granite", logits_scaling=3.0))


def save_sentencepiece_model(build_random_model, directory, texts):
    """Save a GPT-2 like KoGPT2: its tokenizer.json is not byte-level, and it has no tokenizer_config.json."""
    backend = tokenizers.SentencePieceBPETokenizer()
    backend.train_from_iterator(texts * 3, special_tokens=["</s>", "<unk>"], show_progress=False)
    build_random_model().network.save_pretrained(directory)
    backend.save(str(directory / "tokenizer.json"))
    return directory


def test_tokenizer_that_auto_tokenizer_breaks_is_loaded_as_stored(build_random_model, tmp_path):
    text = "주말 잘 보냈어요? How was your weekend?"
    directory = save_sentencepiece_model(build_random_model, tmp_path / "base", [text])
    model = load_base(str(directory), [text], CPU).model
    model.save_pretrained(tmp_path / "saved")
    for loaded in (model, LanguageModel.load_pretrained(tmp_path / "saved", CPU)):
        assert loaded.decode_tokens(loaded.encode_texts([text])[0]) == text and loaded.tokenizer.eos_token == "</s>"


def test_tokenizer_that_loses_the_text_is_rejected(build_random_model, tmp_path):
    directory = save_sentencepiece_model(build_random_model, tmp_path, ["How was your weekend?"])
    with pytest.raises(tercet.TercetError, match="loses 100% of the text's letters"):
        load_base(str(directory), ["비가 와요."], CPU)
    with pytest.raises(tercet.TercetError, match="loses 100%"):
        tercet.ChatModel.load(directory, precision="float32").reply(["비가 와요."], decode="greedy")


def test_decoder_prefix_is_bos_only_if_stored_in_config(save_base, tmp_path):
    directory = save_base(adds_bos=True)
    load_base(str(directory), [], CPU).model.save_pretrained(tmp_path)
    assert [
        PromptBuilder(LanguageModel.load_pretrained(path, CPU)).prefix_tokens[0] for path in (tmp_path, directory)
    ] == [3, 0]
    assert AutoModelForCausalLM.from_pretrained(tmp_path).config.start_token_id == 3
