"""The peers of `features`, each run as a process: `python -m benchmarks.peers NAME MODEL FILE`.

`load_NAME` loads a peer and returns the function to time. The process prints that function's duration in seconds.

Tercet runs in int8, and searches in batches. `sentence_transformers` and `generate` run in float32, and
`gensim_similar` in a loop, so they show each library's default. `encoding`, `space_speed` and `words_queries` compare
like for like.
"""

import json
import sys
from pathlib import Path

from benchmarks.harness import SCRATCH_DIRECTORY, time_call

REPLY_TOKENS = 20


def read_lines(file):
    return Path(file).read_text("utf-8").splitlines()


def load_gensim_train(_, file):
    from gensim.models import Word2Vec

    return lambda: Word2Vec(corpus_file=file, sg=1, epochs=1, workers=2).save(str(SCRATCH_DIRECTORY / "gensim"))


def load_gensim_similar(model, file):
    from gensim.models import KeyedVectors

    vectors = KeyedVectors.load_word2vec_format(f"{model}.bin", binary=True)
    return lambda: list(map(vectors.most_similar, read_lines(file)))


def load_sentencex(_, file):
    from sentencex import segment

    return lambda: [json.dumps(segment("en", json.loads(line)["text"])) for line in read_lines(file)]


def load_kiwi(_, file):
    from kiwipiepy import Kiwi

    splitter = Kiwi(num_workers=-1)
    splitter.split_into_sents("준비.")  # warm-up
    return lambda: list(splitter.split_into_sents(json.loads(line)["text"] for line in read_lines(file)))


def load_trainer(model, file):
    """Return a function that trains the forward and the backward model with transformers' Trainer."""
    from benchmarks.chat_training import train_with_peft
    from tercet.corpus.dialogues import Dialogue

    dialogues = [json.loads(line)["turns"] for line in read_lines(file)]
    return lambda: [train_with_peft(model, [Dialogue(turns[::step]) for turns in dialogues], 2e-3) for step in (1, -1)]


def convert_causal_model(directory, output_directory):
    """Convert the transformers model in `directory` to CTranslate2's int8."""
    from ctranslate2.converters import TransformersConverter

    TransformersConverter(str(directory)).convert(str(output_directory), quantization="int8", force=True)
    config_file = Path(output_directory, "config.json")
    config = json.loads(config_file.read_text())
    # CTranslate2 requires both tokens, and a newly trained tokenizer has neither.
    config_file.write_text(
        json.dumps(config | {k: config[k] or config["eos_token"] for k in ("bos_token", "unk_token")})
    )


def load_ctranslate2(model, file):
    """Return a function that runs MMI over 16 candidates with the two converted models."""
    from ctranslate2 import Generator
    from tokenizers import Tokenizer

    forward = Generator(f"{model}.forward", compute_type="int8")
    backward = Generator(f"{model}.backward", compute_type="int8")
    tokenizer = Tokenizer.from_file(f"{model}/forward/tokenizer.json")
    eos_token = json.loads(Path(f"{model}.forward/config.json").read_text())["eos_token"]

    def run_mmi():
        prompts = [[*tokenizer.encode(line).tokens, eos_token] for line in read_lines(file)]
        limits = {"min_length": REPLY_TOKENS, "max_length": REPLY_TOKENS, "include_prompt_in_result": False}
        results = forward.generate_batch(prompts, num_hypotheses=16, sampling_topk=10, max_batch_size=8, **limits)
        sequences = [
            [*reply, eos_token, *prompt]
            for prompt, result in zip(prompts, results, strict=True)
            for reply in result.sequences
        ]
        backward.score_batch(sequences, max_batch_size=32)

    return run_mmi


if __name__ == "__main__":
    print(time_call(globals()[f"load_{sys.argv[1]}"](*sys.argv[2:]))[0])
