"""Decoding against the same network in CTranslate2, in int8 and without conditioning. See also `encoding`."""

import os

import ctranslate2
import numpy as np

import tercet
from benchmarks.encoding import describe_rates
from benchmarks.harness import (
    SCRATCH_DIRECTORY,
    TERCET_COMMAND,
    measure_median_seconds,
    measure_process,
    parse_arguments,
    restart_without_openblas_variables,
    time_call,
)
from benchmarks.peers import convert_causal_model
from benchmarks.space import sample_sentences
from tercet.engines import load_causal_model

VECTORS_FILE, PEER_DIRECTORY = SCRATCH_DIRECTORY / "vectors.npy", str(SCRATCH_DIRECTORY / "ct2-decoder")


def measure_decoding(space, directory, sentences):
    """The peer generates as many tokens for each sentence as Tercet did, at the better of two batch sizes."""
    convert_causal_model(f"{directory}/decoder", PEER_DIRECTORY)
    peer = ctranslate2.Generator(PEER_DIRECTORY, compute_type="int8", intra_threads=os.process_cpu_count())
    vocabulary = load_causal_model(f"{directory}/decoder", "cpu").tokenizer.get_vocab()
    token_strings = {token: string for string, token in vocabulary.items()}
    prompt_builder = space.get_conditional_decoder().prompt_builder
    prefix = [token_strings[token] for token in prompt_builder.prefix_tokens]

    def generate_batches(lengths, batch_size):
        for length, count in zip(*(array.tolist() for array in np.unique(lengths, return_counts=True)), strict=True):
            limits = {"min_length": length, "max_length": length, "include_prompt_in_result": False}
            peer.generate_batch([prefix] * count, max_batch_size=batch_size, **limits)

    embeddings = space.encode(sentences)[:, : space.meaning_width]
    latency = measure_median_seconds(space.decode, embeddings[:10])
    seconds, texts = time_call(space.decode, embeddings)
    lengths = [len(tokens) for tokens in prompt_builder.tokenize_lines(texts)]
    peer_seconds = min(time_call(generate_batches, lengths, batch_size)[0] for batch_size in (32, 256))
    print(f"decoding: {describe_rates(len(embeddings), seconds, peer_seconds)}; one in {1e3 * latency:.0f} ms")
    np.save(VECTORS_FILE, embeddings)
    process = measure_process([*TERCET_COMMAND, "concepts", "decode", directory, VECTORS_FILE])
    print(f"  as a complete process: {process.seconds:.1f} s")


def main():
    restart_without_openblas_variables()
    options = parse_arguments(__doc__, space="models/space", vectors=512)
    space = tercet.ConceptSpace.load(options.space)
    stories = sample_sentences(space, options.data / "stories/valid.jsonl.gz", options.vectors)
    measure_decoding(space, options.space, stories)


if __name__ == "__main__":
    main()
