"""The jobs of word and document vectors."""

import functools

import tercet
from benchmarks.features.jobs import OUTPUT_DIRECTORY, Job, JobBuilder, iter_repeated_lines, load_model, write_input
from benchmarks.harness import GENSIM_PYTHON
from tercet.words.evaluate import evaluate_analogies
from tercet.words.plot import plot_words

OUTPUT = OUTPUT_DIRECTORY / "words-output"


class WordJobs(JobBuilder):
    @functools.cached_property
    def directory(self):
        directory = OUTPUT_DIRECTORY / f"words-{self.language}"
        if not directory.exists():
            tercet.WordVectors.train(self.prose, epochs=1, tokens="spaces", min_count=2).save(directory)
            tercet.load(directory).export(f"{directory}.bin", "word2vec-binary", force=True)
        return directory

    @functools.cached_property
    def words(self):
        return [word for word in load_model(self.directory).words if word.isalpha()]

    def build_words_train_job(self, scale):
        file = self._write_prose(scale)
        return Job(
            f"{scale} M characters",
            ["words", "train", file, "-o", OUTPUT, "--force", "--epochs", 1, "--tokens", "spaces"],
            lambda: tercet.WordVectors.train(file, epochs=1, tokens="spaces"),
            peer=[GENSIM_PYTHON, "-m", "benchmarks.peers", "gensim_train", "", file],
        )

    def build_words_train_from_job(self, scale):
        file = self._write_prose(scale)
        return Job(
            f"{scale} M characters",
            ["words", "train", file, "-o", OUTPUT, "--force", "--from", self.directory],
            lambda: load_model(self.directory).train_further(file),
        )

    def build_words_similar_job(self, scale):
        words = self.words[: 100 * scale]
        return Job(
            f"{len(words):,} words",
            ["words", "similar", self.directory, *words],
            lambda: load_model(self.directory).similar_batch(words),
            (self.directory, "/api/words", [{"positive": [word]} for word in words]),
            [GENSIM_PYTHON, "-m", "benchmarks.peers", "gensim_similar", self.directory, write_input(words, "txt")],
        )

    def build_words_analogy_job(self, scale):
        return self._build_query_job(scale, "analogy", self.words[:3], lambda vectors, words: vectors.analogy(*words))

    def build_words_similarity_job(self, scale):
        return self._build_query_job(
            scale, "similarity", self.words[:2], lambda vectors, pair: vectors.similarity(*pair)
        )

    def build_words_odd_job(self, scale):
        return self._build_query_job(scale, "odd", self.words[:4], lambda vectors, words: vectors.odd_one_out(words))

    def build_words_vector_job(self, scale):
        texts = [f"{self.words[0]} {turn}" for turn in self.turns[: 200 * scale]]  # HTTP requires a known word
        return Job(
            f"{len(texts):,} texts",
            ["words", "vector", self.directory, "--", *texts],
            lambda: load_model(self.directory).sentence_vector_batch(texts),
            (self.directory, "/v1/embeddings", [{"input": texts}]),
        )

    def build_words_neighbours_job(self, scale):
        size, directory, vectors = self._select_vocabulary(scale)
        command = ["words", "neighbours", directory, "-o", f"{OUTPUT}.jsonl", "--force"]
        return Job(size, command, vectors.find_all_neighbours)

    def build_words_align_job(self, scale):
        size, directory, vectors = self._select_vocabulary(scale)
        command = ["words", "align", directory, self.directory, "-o", OUTPUT, "--force"]
        return Job(size, command, lambda: vectors.align_to(load_model(self.directory)))

    def build_words_changes_job(self, scale):
        size, directory, vectors = self._select_vocabulary(scale)
        command = ["words", "changes", directory, self.directory]
        return Job(size, command, lambda: vectors.find_changed_words(load_model(self.directory)))

    def build_words_evaluate_job(self, scale):
        questions = [" ".join(self.words[start : start + 4]) for start in range(1000 * scale)]
        file = write_input([": section", *questions], "txt")
        return Job(
            f"{len(questions):,} analogies",
            ["words", "evaluate", self.directory, "--analogies", file],
            lambda: evaluate_analogies(load_model(self.directory), file),
        )

    def build_words_plot_job(self, scale):
        words, file = self.words[: 30 * scale], f"{OUTPUT}.png"
        return Job(
            f"{len(words)} words",
            ["words", "plot", self.directory, *words, "-o", file, "--force"],
            lambda: plot_words(load_model(self.directory), file, words, force=True),
        )

    def build_words_export_job(self, scale):
        (size, directory, vectors), file = self._select_vocabulary(scale), f"{OUTPUT}.txt"
        return Job(
            size, ["words", "export", directory, "-o", file, "--force"], lambda: vectors.export(file, force=True)
        )

    def build_words_import_job(self, scale):
        size, _, vectors = self._select_vocabulary(scale)
        [file] = vectors.export(f"{OUTPUT}.txt", force=True)
        return Job(size, ["words", "import", file, "-o", OUTPUT, "--force"], lambda: tercet.WordVectors.load(file))

    def build_documents_train_job(self, scale):
        file = self._write_prose(scale)
        return Job(
            f"{scale} M characters",
            ["words", "documents", "train", file, "-o", OUTPUT, "--force", "--epochs", 1, "--tokens", "spaces"],
            lambda: tercet.DocumentVectors.train(file, epochs=1, tokens="spaces"),
        )

    def build_documents_similar_job(self, scale):
        documents = self._train_documents(500 * scale)
        command = ["words", "documents", "similar", OUTPUT, self.prose[0]]
        return Job(f"{len(documents):,} documents", command, lambda: documents.similar(self.prose[0]))

    def build_documents_vector_job(self, scale):
        documents, texts = self._train_documents(500), self.prose[: 20 * scale]
        command = ["words", "documents", "vector", OUTPUT, "--", *texts]
        return Job(f"{len(texts)} texts", command, lambda: documents.infer_vector_batch(texts))

    def _write_prose(self, scale):
        return write_input(iter_repeated_lines(self.prose, 10**6 * scale), "txt")

    def _train_documents(self, count):
        documents = tercet.DocumentVectors.train(self.prose[:count], epochs=5, tokens="spaces")
        documents.save(OUTPUT, force=True)
        return documents

    def _select_vocabulary(self, scale):
        """Return the size's description, and the directory and vectors of the most frequent words."""
        vectors = tercet.WordVectors.load(self.directory, limit=2000 * scale)
        vectors.save(directory := OUTPUT_DIRECTORY / "words-subset", force=True)
        return f"{len(vectors):,} words", directory, vectors

    def _build_query_job(self, scale, name, words, run_query):
        size, directory, vectors = self._select_vocabulary(scale)
        return Job(size, ["words", name, directory, *words], lambda: run_query(vectors, words))
