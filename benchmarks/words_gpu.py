"""Word vectors on a GPU against the same machine's CPU: corpus words per second, and scores."""

import torch

from benchmarks.harness import SCRATCH_DIRECTORY, parse_arguments
from benchmarks.words import compute_scores
from benchmarks.words_corpora import prepare_corpus
from tercet import WordVectors


def main():
    options = parse_arguments(__doc__, epochs=5, sample=[1e-3, 1e-4])
    path = prepare_corpus(options.data, "wiki")
    print(torch.cuda.get_device_name())
    for device in ("cuda", "cpu"):
        WordVectors.train(path, epochs=1, device=device)  # compiles the kernels
        for sample in options.sample:
            vectors = WordVectors.train(path, epochs=options.epochs, sample=sample, device=device)
            vectors.save(SCRATCH_DIRECTORY / "gpu", force=True)
            million_words, results = vectors.record.data["words"] * options.epochs / 1e6, vectors.record.results
            print(
                f"{device}, sample {sample}: {million_words / results['epoch_seconds']:.0f}M words per second "
                f"during the epochs, {million_words / results['seconds']:.0f}M including reading; scores",
                *(f"{score:.3f}" for score in compute_scores(SCRATCH_DIRECTORY / "gpu", options.data)),
            )


if __name__ == "__main__":
    main()
