"""F16 exports of small random models in llama.cpp and in Ollama, against transformers in float32."""

import tokenizers
import torch
import transformers
from tokenizers import pre_tokenizers

import tercet
from benchmarks.chat_export import build_messages, print_agreement, read_mixed_lines, tokenize_in_ollama
from benchmarks.harness import SCRATCH_DIRECTORY, parse_arguments
from benchmarks.peer_servers import start_llama_server, start_ollama
from tercet.chat.template import ChatTemplate

TURNS = ["Hi! 주말 잘 보냈어요?", "Yes, we drove 312 miles.", "Where to? I'd love to hear all about it."]
GREEDY_TOKENS, TOP_COUNT, VOCABULARY_SIZE = 16, 10, 3000
END_TOKEN = "<|im_end|>"
# The prefix has every character that is syntax in Jinja, in a Go template or in a Modelfile.
TEMPLATE = ChatTemplate(
    '<|im_start|>system\n"""\nSYSTEM {{ .Prompt }} {% raw %} \\ \t안녕<|im_end|>\n',
    *("<|im_start|>user\n", f"{END_TOKEN}\n", "<|im_start|>assistant\n", f"{END_TOKEN}\n"),
    "<|im_start|>assistant\n<think>\n\n</think>\n\n",
    END_TOKEN,
)
SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SHAPE = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 512}
ROTARY_SHAPE = SHAPE | {"intermediate_size": 192, "num_key_value_heads": 2}
LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0, "original_max_position_embeddings": 32}
LLAMA3_ROPE |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 1e4, "factor": 4.0}
# The model type, the pre-tokenizer and the config.
CASES = {
    "GPT-2": ("gpt2", "gpt-2", SHAPE | {"n_inner": 160}),
    "Qwen2": ("qwen2", "qwen2", ROTARY_SHAPE | {"tie_word_embeddings": True}),
    "Qwen3": ("qwen3", "qwen2", ROTARY_SHAPE | {"head_dim": 64}),
    "Llama 3": ("llama", "llama-bpe", ROTARY_SHAPE | {"rope_parameters": LLAMA3_ROPE}),
    "Llama with biases and linear scaling": (
        *("llama", "smollm"),
        ROTARY_SHAPE | {"attention_bias": True, "mlp_bias": True, "rope_parameters": LINEAR_ROPE},
    ),
}


def train_tokenizer(pre_tokenizer, lines):
    """The merges are learned without splitting words, so that a wrong pre-tokenizer changes the tokens."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(ignore_merges=pre_tokenizer == "llama-bpe"))
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(False, use_regex=False),
        tokenizers.decoders.ByteLevel(),
    )
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=VOCABULARY_SIZE - 20, initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), show_progress=False
    )
    backend.train_from_iterator(lines, trainer)
    backend.add_special_tokens(["<|endoftext|>", "<|im_start|>", END_TOKEN])
    backend.add_tokens(["<think>", "</think>"])
    if digits := {"qwen2": r"\p{N}", "llama-bpe": r"\p{N}{1,3}"}.get(pre_tokenizer):
        split = pre_tokenizers.Split(tokenizers.Regex(SPLIT_PATTERN.replace("DIGITS", digits)), "isolated")
        steps = [split, pre_tokenizers.ByteLevel(False, use_regex=False)]
    else:
        steps = [pre_tokenizers.Digits(True)] * (pre_tokenizer == "smollm") + [pre_tokenizers.ByteLevel(False)]
    backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|endoftext|>", chat_template=TEMPLATE.render_jinja()
    )


def create_network(model_type, fields):
    torch.manual_seed(0)
    fields = fields | {"vocab_size": VOCABULARY_SIZE, "bos_token_id": None, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(model_type, initializer_range=0.1, **fields)
    network = transformers.AutoModelForCausalLM.from_config(config).eval()
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter += 0.3 * torch.randn_like(parameter)
    return network


def print_differences(program, steps, network, prompt):
    """`steps` has each generated token with the largest log-probabilities at its position, in descending order."""
    tokens = [token for token, _ in steps]
    log_probs = network(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :].log_softmax(-1)
    difference = (log_probs.topk(TOP_COUNT).values - torch.tensor([values for _, values in steps])).abs().max()
    equal_count = (log_probs.argmax(-1) == torch.tensor(tokens)).sum()
    print(f"  {program}: {equal_count} of {len(tokens)} greedy tokens equal, log-probabilities within {difference:.4f}")


def check_llama_server(server, network, prompt, lines, expected_tokens):
    tokens = [server.request_json("/tokenize", content=line)["tokens"] for line in lines]
    print_agreement("  llama.cpp, tokenized lines", tokens, expected_tokens)
    text = server.request_json("/apply-template", messages=build_messages(TURNS))["prompt"]
    print_agreement("  llama.cpp, prompt", [server.request_json("/tokenize", content=text)["tokens"]], [prompt])
    steps = []
    for _ in range(GREEDY_TOKENS):  # a longer completion merges the steps of an incomplete UTF-8 character
        tokens = prompt + [token for token, _ in steps]
        response = server.request_json("/completion", prompt=tokens, n_predict=1, n_probs=TOP_COUNT, temperature=0)
        if "completion_probabilities" not in response:
            break
        [step] = response["completion_probabilities"]
        steps.append((step["id"], [entry["logprob"] for entry in step["top_logprobs"]]))
    print_differences("llama.cpp", steps, network, prompt)


def check_ollama(server, network, prompt, lines, expected_tokens, layout):
    options = {"num_thread": 1, "temperature": 0, "num_predict": 1}
    print_agreement("  Ollama, tokenized lines", tokenize_in_ollama(server, lines, layout, options), expected_tokens)
    request = {"messages": build_messages(TURNS), "logprobs": True, "top_logprobs": TOP_COUNT, "options": options}
    [step] = server.request_json("/api/chat", model="bot", stream=False, **request)["logprobs"]
    expected = network(torch.tensor([prompt])).logits[0, -1].log_softmax(-1).topk(TOP_COUNT).values
    difference = (expected - torch.tensor([entry["logprob"] for entry in step["top_logprobs"]])).abs().max()
    print(f"  Ollama: the first token's log-probabilities within {difference:.4f}")


@torch.no_grad()
def main():
    arguments = parse_arguments(__doc__, llama_server="llama-server", ollama="ollama")
    transformers.logging.disable_progress_bar()
    lines, file = read_mixed_lines(arguments.data), SCRATCH_DIRECTORY / "export-random.gguf"
    for index, (title, (model_type, pre_tokenizer, fields)) in enumerate(CASES.items()):
        directory, network = SCRATCH_DIRECTORY / f"export-random-{index}", create_network(model_type, fields)
        network.save_pretrained(directory)
        train_tokenizer(pre_tokenizer, lines).save_pretrained(directory)
        modelfile = tercet.export_chat(directory, file, True, dtype="f16").modelfile
        layout = tercet.ChatModel.load(directory, precision="float32").layout
        inputs = network, layout.build_prompt(TURNS, 512)[0], lines, layout.tokenizer.encode_texts(lines)
        print(title)
        with start_llama_server(arguments.llama_server, file, "--threads", 1, "-c", 512) as server:
            check_llama_server(server, *inputs)
        with start_ollama(arguments.ollama, modelfile) as server:
            check_ollama(server, *inputs, layout)


if __name__ == "__main__":
    main()
