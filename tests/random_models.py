"""Fixtures for untrained language models. `conftest.py` loads this module as a plugin."""

import pytest


@pytest.fixture(scope="session")
def build_random_model(answers):
    """Build a small untrained model of `family`, with weights large enough for a non-uniform output distribution."""
    import torch
    import transformers

    from tercet.lm.model import LanguageModel
    from tercet.training.bases import train_tokenizer

    tokenizer = train_tokenizer([*answers, *answers.values()] * 3, 400)

    def build_model(family="gpt2", **changes):
        torch.manual_seed(0)
        shape = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 512}
        if family == "gpt2":
            shape["activation_function"] = "gelu_pytorch_tanh"
        else:
            shape |= {"intermediate_size": 192, "num_key_value_heads": 2, "head_dim": 32}
        token_settings = {
            "bos_token_id": 0,
            "eos_token_id": 0,
            "pad_token_id": 1,
            "vocab_size": len(tokenizer),
            "initializer_range": 0.1,
        }
        config = transformers.AutoConfig.for_model(family, **shape | token_settings | changes)
        network = transformers.AutoModelForCausalLM.from_config(config)
        with torch.no_grad():
            for parameter in network.parameters():
                if parameter.ndim == 1:
                    parameter += 0.1 * torch.randn_like(parameter)
        return LanguageModel(network, tokenizer)

    return build_model


CHATML = (
    "{% if messages[0].role != 'system' %}{{ '<|im_start|>system\nYou are an assistant.<|im_end|>\n' }}{% endif %}"
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)


@pytest.fixture(scope="session")
def save_base(tmp_path_factory, build_random_model, answers):
    """Save a random model with a byte-level tokenizer and a chat template, and return its directory."""
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    def save_model(family="llama", template=CHATML, adds_bos=False, **changes):
        backend = tokenizers.ByteLevelBPETokenizer()
        special_tokens = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<s>"]
        backend.train_from_iterator(
            [*answers, *answers.values()] * 3, 380, show_progress=False, special_tokens=special_tokens
        )
        backend.add_tokens(["<think>", "</think>"])
        if adds_bos:
            backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 3)])
        tokenizer = PreTrainedTokenizerFast(
            tokenizer_object=backend._tokenizer, eos_token="<|endoftext|>", bos_token="<s>", chat_template=template
        )
        directory = tmp_path_factory.mktemp("base")
        build_random_model(family, **{"vocab_size": len(tokenizer)} | changes).network.save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        return directory

    return save_model


@pytest.fixture(scope="session")
def sonar_tokenizer():
    from transformers import NllbTokenizer

    tokens = ["<s>", "<pad>", "</s>", "<unk>", *"▁.ABCTabcdefghiklmnoprstuwy", "eng_Latn", "kor_Hang"]
    return NllbTokenizer(
        vocab={token: index for index, token in enumerate(tokens)}, merges=[], extra_special_tokens=tokens[-2:]
    )


@pytest.fixture(scope="session")
def sonar_network(sonar_tokenizer):
    import torch
    from transformers import M2M100Config, M2M100ForConditionalGeneration

    sizes = {
        f"{component}_{name}": size
        for component in ("encoder", "decoder")
        for name, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 32))
    }
    torch.manual_seed(0)
    config = M2M100Config(
        vocab_size=len(sonar_tokenizer), d_model=16, init_std=0.4, max_position_embeddings=512, **sizes
    )
    return M2M100ForConditionalGeneration(config).eval()


@pytest.fixture(scope="session")
def sonar_directory(tmp_path_factory, sonar_network, sonar_tokenizer):
    """Contains two saved models: `complete` and `encoder-only`."""
    directory = tmp_path_factory.mktemp("sonar")
    for name, module in {"complete": sonar_network, "encoder-only": sonar_network.get_encoder()}.items():
        module.save_pretrained(directory / name)
        sonar_tokenizer.save_pretrained(directory / name)
    return directory
