"""A space's reconstruction from clean, noised, interpolated and quantized vectors, and its semantic similarity."""

import csv
import random

import numpy as np

import tercet
from benchmarks.harness import parse_arguments, time_call
from benchmarks.passage_metrics import load_scorer
from tercet.concepts.evaluation.fragility import add_scaled_noise
from tercet.metrics.correlation import compute_spearman
from tercet.metrics.texts import compute_autobleu, compute_chrf
from tercet.metrics.vectors import compute_cosines


def compute_unconditional_loss(sentences):
    log_probs, token_counts = load_scorer().compute_log_probs([""] * len(sentences), sentences)
    return -log_probs.sum() / token_counts.sum()


def sample_sentences(space, file, count):
    sentences = sorted({sentence for text in space.splitter.iter_texts(file) for sentence in text.sentences})
    return random.Random(0).sample(sentences, count)


def encode_concepts(space, sentences):
    """Return only the dimensions that concept models predict, so never a token code."""
    return space.encode(sentences)[:, : space.meaning_width]


def measure_reconstruction(space, sentences):
    vectors, rng = encode_concepts(space, sentences), np.random.default_rng(0)
    cases = {
        "clean": vectors,
        "α = 0.3": add_scaled_noise(space, vectors, 0.3, rng),
        "quantized": space.dequantize(space.quantize(space.encode(sentences)))[:, : space.meaning_width],
    }
    for case, inputs in cases.items():
        seconds, decoded = time_call(space.decode, inputs)
        print(
            f"{case}: AutoBLEU {compute_autobleu(decoded, sentences):.1f}, "
            f"chrF {compute_chrf(decoded, sentences):.1f}, "
            f"exact {np.mean(np.array(decoded) == sentences):.0%}, {len(sentences) / seconds:.1f} sentences per second"
        )
        for sentence, text in [pair for pair in zip(sentences, decoded, strict=True) if pair[0] != pair[1]][:4]:
            print(f"  {sentence} → {text}")


def measure_perturbed_decoding(space, sentences):
    vectors = encode_concepts(space, sentences)
    previous_vectors = np.roll(vectors, 1, 0)
    print(f"GPT-2's loss on the real sentences: {compute_unconditional_loss(sentences):.2f}")
    decoded = {
        "α = 0.6": space.decode(add_scaled_noise(space, vectors, 0.6, np.random.default_rng(0))),
        "α = 0.9": space.decode(add_scaled_noise(space, vectors, 0.9, np.random.default_rng(0))),
        "midpoints": space.decode((vectors + previous_vectors) / 2),
    }
    for name, texts in decoded.items():
        print(f"{name}: loss {compute_unconditional_loss(texts):.2f}, distinct {len(set(texts)) / len(texts):.1%}")
        for index in range(1, 6):
            print(f"  {sentences[index]}{' + ' + sentences[index - 1] if name == 'midpoints' else ''} → {texts[index]}")
    midpoint_cosines, random_cosines = (
        (compute_cosines(queries, vectors) + compute_cosines(queries, previous_vectors)) / 2
        for queries in (encode_concepts(space, decoded["midpoints"]), np.roll(vectors, 7, 0))
    )
    print(
        f"mean cosine to the two endpoints: {midpoint_cosines.mean():.2f}, a random sentence's "
        f"{random_cosines.mean():.2f}; nearer in {(midpoint_cosines > random_cosines).mean():.1%}"
    )


def measure_similarity(space, file):
    with file.open(encoding="utf-8", newline="") as stream:
        first, second, ratings = zip(*csv.reader(stream), strict=True)
    for name, encoder in (("the space", space.encoder), ("its pretrained encoder", space.backbone)):
        cosines = compute_cosines(encoder.encode_sentences(first), encoder.encode_sentences(second))
        print(f"STS-B, {name}: {compute_spearman(cosines, np.array(ratings, float)):.3f}")


def main():
    options = parse_arguments(__doc__, space="models/space", text="", samples=500, perturbed=100)
    space = tercet.ConceptSpace.load(options.space)
    sentences = sample_sentences(space, options.text or options.data / "stories/valid.jsonl.gz", options.samples)
    measure_similarity(space, options.data / "similarity/stsb-dev.csv")
    measure_reconstruction(space, sentences)
    measure_perturbed_decoding(space, sentences[: options.perturbed])


if __name__ == "__main__":
    main()
