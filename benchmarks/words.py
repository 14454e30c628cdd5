"""`tercet words train` against gensim and fastText, as complete processes from text to saved vectors.

Every tool has the same settings, learning rate and workers. gensim reads through `corpus_file`, its fastest input.
In the case `defaults`, each tool trains skip-gram with its own defaults. Tercet's compile cache is warm.
"""

import statistics
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

import tercet
from benchmarks.harness import (
    SCRATCH_DIRECTORY,
    TERCET_COMMAND,
    measure_process,
    parse_arguments,
    restart_without_openblas_variables,
    time_call,
)
from benchmarks.words_corpora import prepare_corpus
from tercet import WordVectors
from tercet.native.target import LANES
from tercet.words.cpu import NOISE_REUSE_COUNT
from tercet.words.evaluate import evaluate_analogies, evaluate_pairs
from tercet.words.sampling import compute_keep_probabilities
from tercet.words.search import find_nearest
from tercet.words.settings import WordSettings
from tercet.words.subwords import extract_ngrams


class Case(NamedTuple):
    arguments: list  # of `tercet words`
    gensim_call: str
    speed_goals: dict  # the speed-up over each peer


COMMON_ARGUMENTS = ["train", "--device", "cpu", "--epochs", 2, "--sample", 1e-3, "--window", 5, "--min-count", 5]
CASES = {
    "skip-gram": Case(COMMON_ARGUMENTS, "Word2Vec(sg=1, epochs=2", {"gensim": 20}),
    "300-dimensions": Case(
        [*COMMON_ARGUMENTS, "--dim", 300, "--negative", 15, "--epochs", 1],
        "Word2Vec(sg=1, epochs=1, vector_size=300, negative=15",
        {"gensim": 15},
    ),
    "cbow": Case([*COMMON_ARGUMENTS, "--method", "cbow"], "Word2Vec(sg=0, epochs=2", {"gensim": 8}),
    "subwords": Case(
        [*COMMON_ARGUMENTS, "--subwords", "--epochs", 1], "FastText(sg=1, epochs=1", {"gensim": 12, "fastText": 5}
    ),
    "documents": Case(
        ["documents", "train", "--epochs", 5, "--sample", 1e-3], "Doc2Vec(dm=0, epochs=5", {"gensim": 10}
    ),
    "defaults": Case(["train", "--device", "cpu"], "Word2Vec(sg=1", {"gensim": None}),
}
MAX_SCORE_DEFICIT = 0.01
AVX2_ENVIRONMENT = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2,+prfchw"}
PAIR_FILES = ("words/wordsim353.tsv", "words/simlex999.txt")


def compute_scores(model_path, data_directory):
    """Return the analogy accuracy among the 30,000 most frequent words, and Spearman on each of `PAIR_FILES`.

    `words_queries` checks these scores against gensim's.
    """
    vectors = WordVectors.load(model_path)
    correlations = (evaluate_pairs(vectors, data_directory / name).spearman for name in PAIR_FILES)
    return evaluate_analogies(vectors, data_directory / "words/questions-words.txt", 30_000).accuracy, *correlations


def compute_document_scores(vectors):
    """Return the fraction of lines whose nearest line is adjacent in the text, for up to 5,000 of them."""
    rows = np.arange(0, len(vectors), -(-len(vectors) // 5000))
    neighbour_rows = find_nearest(vectors, np.linalg.norm(vectors, axis=1), vectors[rows], 2)[0]
    return [(np.abs(neighbour_rows - rows[:, None]) == 1).any(1).mean()]


def measure_bandwidth(thread_count):
    """Return the bytes per second that `thread_count` threads read and write, in arrays far larger than any cache."""
    arrays = [np.ones(1 << 27, np.float32) for _ in range(thread_count)]
    with ThreadPoolExecutor(thread_count) as executor:
        seconds = min(time_call(lambda: list(executor.map(np.negative, arrays, arrays)))[0] for _ in range(3))
    return 2 * sum(array.nbytes for array in arrays) / seconds


def estimate_traffic(record, is_document_model):
    """Return the bytes that training moves, if a row is cached only within its windows or its document."""
    settings = record.settings
    retained_counts = record.counts * compute_keep_probabilities(record.counts, settings.sample)
    row_counts = 1 + settings.negative if is_document_model else 2 + settings.negative / NOISE_REUSE_COUNT
    if not is_document_model and settings.subwords:
        row_counts += np.array([len(extract_ngrams(word, settings.min_n, settings.max_n)) for word in record.words])
    return 2 * 4 * settings.dim * settings.epochs * (retained_counts * row_counts).sum()


def measure_peer(name, case, path, seed, options):
    """Return the process's measurement and its scores."""
    file = str(SCRATCH_DIRECTORY / ("peer.npy" if case == "documents" else "peer.bin"))
    if name == "fastText":  # which takes no seed
        arguments = f"{str(path)!r}, 'skipgram', epoch=1, t=1e-3, thread={options.workers}, verbose=0"
        script = f"import fasttext; fasttext.train_unsupervised({arguments}).save_model({file!r})"
    else:
        arguments = f"corpus_file={str(path)!r}, workers={options.workers}"
        arguments += "" if case == "defaults" else f", alpha={WordSettings.learning_rate}"
        model = f"models.{CASES[case].gensim_call}, {arguments}, seed={seed})"
        script = "import numpy; from gensim import models; " + (
            f"numpy.save({file!r}, {model}.dv.vectors)"
            if case == "documents"
            else f"{model}.wv.save_word2vec_format({file!r}, binary=True)"
        )
    process = measure_process([sys.executable, "-c", script])
    return process, compute_document_scores(np.load(file)) if case == "documents" else compute_scores(
        file, options.data
    )


def measure_tercet(case, path, options, environment):
    """Return each seed's measurement and scores, and the last model's record."""
    directory, warm_up_file = SCRATCH_DIRECTORY / f"words-{case}", SCRATCH_DIRECTORY / "warm-up.txt"
    warm_up_file.write_text(path.read_text("utf-8")[:100_000], "utf-8")
    command = [
        *TERCET_COMMAND,
        "words",
        *CASES[case].arguments,
        "-o",
        directory,
        "--force",
        "--workers",
        options.workers,
    ]
    measure_process([*command, warm_up_file], **environment)  # fills the compile cache
    runs = []
    for seed in range(options.runs):
        process, record = (
            measure_process([*command, path, "--seed", seed], **environment),
            tercet.load(directory).record,
        )
        runs.append(
            (
                process,
                compute_document_scores(record.vectors)
                if case == "documents"
                else compute_scores(directory, options.data),
            )
        )
    return runs, record


def summarize_runs(name, runs):
    """Print and return the median time and the mean scores."""
    processes, scores = zip(*runs, strict=True)
    seconds, mean_scores = statistics.median(process.seconds for process in processes), np.array(scores, float).mean(0)
    cells = "  ".join(f"{score:.3f}" for score in mean_scores)
    print(f"  {name:<14}{seconds:7.2f} s {processes[0].peak_mb:6.0f} MB  {cells}")
    return seconds, mean_scores


def compare_case(case, path, options, bandwidth):
    goals = {name: goal for name, goal in CASES[case].speed_goals.items() if name in options.peers}
    peers = {
        name: summarize_runs(name, [measure_peer(name, case, path, seed, options) for seed in range(options.peer_runs)])
        for name in goals
    }
    runs, record = measure_tercet(case, path, options, {})
    seconds, scores = summarize_runs("tercet", runs)
    if case == "skip-gram" and LANES == 16:
        summarize_runs("tercet, AVX2", measure_tercet(case, path, options, AVX2_ENVIRONMENT)[0])
    for name, (peer_seconds, peer_scores) in peers.items():
        speed_up, difference = peer_seconds / seconds, (scores - peer_scores).min()
        verdict = f" ({'meets' if speed_up >= goals[name] else 'misses'} {goals[name]}x)" if goals[name] else ""
        print(
            f"  {speed_up:.1f}x {name}{verdict}; lowest score difference {difference:+.3f} "
            f"({'meets' if difference >= -MAX_SCORE_DEFICIT else 'misses'} -{MAX_SCORE_DEFICIT})"
        )
    limit_seconds, epoch_seconds = (
        estimate_traffic(record, case == "documents") / bandwidth,
        record.results["epoch_seconds"],
    )
    print(f"  the epochs take {epoch_seconds:.2f} s, {epoch_seconds / limit_seconds:.1f} times the bandwidth's limit")


def main():
    """`--characters` truncates the texts, for a quick check."""
    defaults = {"texts": ["wiki", "mixed"], "cases": list(CASES), "peers": ["gensim"], "characters": 0}
    options = parse_arguments(__doc__, **defaults, workers=2, runs=3, peer_runs=1)
    bandwidth = measure_bandwidth(options.workers)
    print(f"memory bandwidth: {bandwidth / 1e9:.1f} GB/s")
    for text in options.texts:
        path = prepare_corpus(options.data, text)
        if options.characters:
            content, path = path.read_text("utf-8")[: options.characters], SCRATCH_DIRECTORY / "truncated.txt"
            path.write_text(content, "utf-8")
        for case in options.cases:
            score_names = "adjacent lines" if case == "documents" else "analogies, WordSim-353, SimLex-999"
            print(f"{text}, {case}: time, peak memory, {score_names}")
            compare_case(case, path, options, bandwidth)


if __name__ == "__main__":
    restart_without_openblas_variables()
    main()
