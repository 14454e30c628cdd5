"""The jobs of concept spaces, and of the models of stories in them."""

import json

import numpy as np

import tercet
from benchmarks.features.jobs import (
    OUTPUT_DIRECTORY,
    Job,
    JobBuilder,
    build_training_job,
    iter_repeated_lines,
    load_model,
    write_input,
)
from tercet.concepts.space.splitting import Splitter
from tercet.corpus.settings import SplitSettings

MODELS = {  # by language: the concept model and the thinking model
    "english": ("models/segments-sentence", "models/thinker"),
    "korean": ("models/two-tower-korean", "models/thinker-korean"),
}


class ConceptJobs(JobBuilder):
    def __init__(self, options, language):
        super().__init__(options, language)
        self.concepts, self.thinker = MODELS[language]
        self.space = f"{self.thinker}/space"

    def build_concepts_split_job(self, scale):
        kilocharacters = 50 * scale
        texts = iter_repeated_lines(self.prose, 1000 * kilocharacters)
        file = write_input((json.dumps({"text": text}) for text in texts), "jsonl")
        return Job(
            f"{kilocharacters} k characters",
            ["concepts", "split", file],
            lambda: list(Splitter(SplitSettings()).iter_texts(file)),
            peer=("kiwi" if self.is_korean else "sentencex", "", file),
        )

    def build_concepts_space_job(self, scale):
        return self._build_training_job(scale, ["concepts", "space"], tercet.train_space)

    def build_concepts_encode_job(self, scale):
        turns = self.turns[: 200 * scale]
        file = write_input([json.dumps({"sentences": turns})], "jsonl")
        return Job(
            f"{len(turns):,} sentences",
            ["concepts", "encode", self.space, file, "-o", OUTPUT_DIRECTORY / "encoded.npy", "--force"],
            lambda: load_model(self.space).encode(turns),
            (self.space, "/v1/embeddings", [{"input": turns, "encoding_format": "base64"}]),
        )

    def build_concepts_decode_job(self, scale):
        space, count = load_model(self.space), 10 * scale
        embeddings = space.encode(self.turns[:count])[:, : space.meaning_width]
        file = OUTPUT_DIRECTORY / "embeddings.npy"
        np.save(file, embeddings)
        return Job(
            f"{count} semantic embeddings",
            ["concepts", "decode", self.space, file],
            lambda: space.decode(embeddings),
        )

    def build_concepts_train_job(self, scale):
        return self._build_training_job(scale, ["concepts", "train"], tercet.train_concepts, space=self.space)

    def build_concepts_generate_job(self, scale):
        prompts = self.turns[:scale]
        return Job(
            f"{len(prompts)} sentences",
            ["concepts", "generate", self.concepts, "--sentences", 1, "--", *prompts],
            lambda: load_model(self.concepts).predict([[prompt] for prompt in prompts], sentences=1),
            (self.concepts, "/v1/completions", [{"prompt": prompt, "sentences": 1} for prompt in prompts]),
        )

    def build_think_train_job(self, scale):
        return self._build_training_job(scale, ["think", "train"], tercet.train_thinker, space=self.space)

    def build_think_generate_job(self, scale):
        prompts = self.turns[:scale]
        return Job(
            f"{len(prompts)} of four sentences",
            None if scale > 1 else ["think", "generate", self.thinker, "--sentences", 4, "--", *prompts],
            lambda: load_model(self.thinker).generate_batch([[prompt] for prompt in prompts], sentences=4),
            (self.thinker, "/v1/completions", [{"prompt": prompt, "sentences": 4} for prompt in prompts]),
        )

    def _build_training_job(self, scale, command, train_model, **options):
        size, file = self.write_dialogues(scale)
        return build_training_job(size, command, train_model, file, **options)
