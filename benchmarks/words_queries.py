"""Queries, file formats and scores against gensim; scaling with corpus size; and Korean neighbours for inspection."""

import itertools
import shutil
import time

import numpy as np
from gensim.models import KeyedVectors

from benchmarks.harness import (
    SCRATCH_DIRECTORY,
    TERCET_COMMAND,
    measure_process,
    parse_arguments,
    restart_without_openblas_variables,
    time_call,
)
from benchmarks.words import PAIR_FILES, compute_scores
from benchmarks.words_corpora import prepare_corpus
from tercet import WordVectors
from tercet.words.search import normalize_rows

MODEL_DIRECTORY = SCRATCH_DIRECTORY / "words"
NOUNS = "학교 정부 전쟁 음악 영화 도시 경제 언어 종교 과학 나라 대통령 바다 회사 역사 축구 컴퓨터 아버지 동물 법률"
INFLECTIONS = "학교에서까지 대통령한테는 음악이라서 전쟁이었지만요 만들었잖아 발견했으니까"


def load_vectors(data_directory):
    """Return the same vectors as `WordVectors` and as gensim's `KeyedVectors`. Train them if they do not exist."""
    if not MODEL_DIRECTORY.exists():
        WordVectors.train(prepare_corpus(data_directory, "wiki"), epochs=2).save(MODEL_DIRECTORY)
    vectors = WordVectors.load(MODEL_DIRECTORY)
    [file] = vectors.export(SCRATCH_DIRECTORY / "words.bin", "word2vec-binary", force=True)
    return vectors, KeyedVectors.load_word2vec_format(file, binary=True)


def find_peer_neighbours(peer, words, top=10):
    """Return the same as `most_similar` for each word, but by matrix products, which are faster than its loop."""
    unit_vectors, neighbours = peer.get_normed_vectors(), []
    for rows in map(list, itertools.batched(map(peer.get_index, words), 256)):
        cosines = unit_vectors[rows] @ unit_vectors.T
        cosines[np.arange(len(rows)), rows] = -1
        for row, indices in zip(cosines, np.argpartition(cosines, -top)[:, -top:], strict=True):
            neighbours.append([(peer.index_to_key[i], row[i]) for i in indices[np.argsort(-row[indices])]])
    return neighbours


def measure_neighbour_queries(data_directory):
    vectors, peer = load_vectors(data_directory)
    words = np.random.default_rng(0).choice(vectors.words, 10_000, replace=False).tolist()
    first_seconds, _ = time_call(vectors.similar_batch, words)
    print(f"the first large batch of a process, which loads its kernel: {first_seconds:.2f} s")
    seconds, actual = time_call(vectors.similar_batch, words)
    peer_seconds, expected = time_call(find_peer_neighbours, peer, words)
    actual, expected = np.array(actual, object), np.array(expected, object)  # [query, rank, word and cosine]
    match_count = (actual[..., 0] == expected[..., 0]).all(1).sum()
    max_error = np.abs(actual[..., 1] - expected[..., 1]).max()
    print(
        f"10,000 queries in {len(vectors):,} words: {seconds:.2f} s against {peer_seconds:.2f} s "
        f"({peer_seconds / seconds:.1f}x); {match_count:,} in the same order, and cosines within {max_error:.0e}"
    )
    for command in (["words", "similar", MODEL_DIRECTORY, "king"], ["--help"]):
        seconds = np.median([measure_process([*TERCET_COMMAND, *command]).seconds for _ in range(5)])
        print(f"tercet {' '.join(map(str, command[:2]))}: {seconds:.2f} s")


def check_gensim_agreement(data_directory):
    _, peer = load_vectors(data_directory)
    correlations = (peer.evaluate_word_pairs(data_directory / name)[1][0] for name in PAIR_FILES)
    expected = peer.evaluate_word_analogies(data_directory / "words/questions-words.txt", 30_000)[0], *correlations
    actual = compute_scores(MODEL_DIRECTORY, data_directory)
    print("scores:", np.round(actual, 6), "and by gensim:", np.round(expected, 6))
    for name, is_binary in (("ctool_sample.bin", True), ("ctool_sample.txt", False)):
        file = data_directory / "words" / name
        vectors = WordVectors.load(file)
        peer = KeyedVectors.load_word2vec_format(file, binary=is_binary, unicode_errors="replace")
        is_equal = vectors.words == peer.index_to_key and np.array_equal(vectors.vectors, peer.vectors)
        print(f"{name} is read as by gensim: {is_equal}")


def measure_loading(data_directory):
    table = np.random.default_rng(0).normal(0, 0.3, (1_000_000, 100)).round(6).astype(np.float32)
    vectors = WordVectors([f"word{index}" for index in range(len(table))], table)
    directory = SCRATCH_DIRECTORY / "million"
    vectors.save(directory, force=True)
    export_seconds, [file] = time_call(vectors.export, SCRATCH_DIRECTORY / "million.txt")
    seconds, peer_seconds = time_call(WordVectors.load, file)[0], time_call(KeyedVectors.load_word2vec_format, file)[0]
    print(f"a million rows: read in {seconds:.1f} s against {peer_seconds:.1f} s ({peer_seconds / seconds:.1f}x)")
    query = measure_process([*TERCET_COMMAND, "words", "similar", directory, "word999999"])
    print(f"  exported in {export_seconds:.1f} s; tercet words similar on the model directory: {query.seconds:.2f} s")
    file.unlink()
    shutil.rmtree(directory)


def measure_neighbour_graph(data_directory):
    """`wiki` has far fewer than a million words, so every pair that occurs twice is joined into a phrase."""
    directory = SCRATCH_DIRECTORY / "word-pairs"
    if not directory.exists():
        options = {"phrases": True, "phrase_threshold": -1, "min_count": 2, "max_vocab": 1_000_000, "epochs": 3}
        WordVectors.train(prepare_corpus(data_directory, "wiki"), **options).save(directory)
    vectors, start_cpu_seconds = WordVectors.load(directory), time.process_time()
    seconds, graph = time_call(vectors.find_all_neighbours)
    cpu_seconds = time.process_time() - start_cpu_seconds
    unit_vectors, recalls = normalize_rows(vectors.vectors), []
    for rows in np.random.default_rng(1).choice(len(vectors), (20, 50), replace=False):
        cosines = unit_vectors[rows] @ unit_vectors.T
        cosines[np.arange(len(rows)), rows] = -1
        exact_rows = np.argpartition(cosines, -10)[:, -10:]
        recalls.append((graph.indices[rows, :, None] == exact_rows[:, None]).any(2).mean())
    print(
        f"ten neighbours for each of {len(vectors):,} rows: {seconds:.0f} s, {cpu_seconds:.0f} s of CPU time; "
        f"recall {np.mean(recalls):.3f} against NumPy on 1,000 rows, and {graph.recall:.3f} as reported"
    )


def measure_growth(data_directory):
    text, file = prepare_corpus(data_directory, "wiki").read_bytes(), SCRATCH_DIRECTORY / "repeated.txt"
    for copy_count in (1, 10):
        file.write_bytes(text * copy_count)
        # --min-count scales with the corpus, so that the vocabulary stays the same.
        flags = "-o", SCRATCH_DIRECTORY / "words-repeated", "--force", "--epochs", 1, "--min-count", 5 * copy_count
        process = measure_process([*TERCET_COMMAND, "words", "train", file, *flags])
        print(f"{copy_count:>2} times the text: {process.seconds:.1f} s, {process.peak_mb:.0f} MB")
    file.unlink()


def print_korean_neighbours(data_directory):
    for options in ({"tokens": "morphemes"}, {"subwords": True}):
        seconds, vectors = time_call(WordVectors.train, data_directory / "korean/kowiki.txt.gz", **options)
        print(f"{options}: {seconds:.1f} s")
        for word in (NOUNS + " " + INFLECTIONS).split():
            note = "" if word in vectors.words else f" (out of vocabulary; {' '.join(vectors.tokenize(word))})"
            print(f"  {word}{note}: {' '.join(neighbour.word for neighbour in vectors.similar(word, 6))}")


def main():
    parts = {
        "neighbours": measure_neighbour_queries,
        "agreement": check_gensim_agreement,
        "loading": measure_loading,
        "graph": measure_neighbour_graph,
        "growth": measure_growth,
        "korean": print_korean_neighbours,
    }
    options = parse_arguments(__doc__, parts=list(parts))
    for name in options.parts:
        parts[name](options.data)


if __name__ == "__main__":
    restart_without_openblas_variables()
    main()
