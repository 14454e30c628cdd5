"""One table of metrics for several concept models, with reference rows that calibrate each metric."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from typing import Any, Unpack

import msgspec
import numpy as np

from tercet.concepts.backends import to_numpy
from tercet.concepts.evaluation.context_scorer import MAX_CONTEXT_SENTENCES, ContextScorer
from tercet.concepts.model import ConceptModel
from tercet.concepts.settings import EvaluateSettings, PredictSettings
from tercet.concepts.space.decoder import DecodingOptions
from tercet.concepts.space.model import ConceptSpace
from tercet.corpus.files import Inputs, describe_files, list_files
from tercet.corpus.input_files import InputFile
from tercet.corpus.sampling import sample_reservoir
from tercet.corpus.sentences import SegmentedText
from tercet.corpus.valid_records import iter_json_records
from tercet.engines import load_causal_model
from tercet.errors import InputError
from tercet.keywords.concepts import EvaluateKeywords
from tercet.metrics import vectors
from tercet.metrics.ngrams import compute_copied_fraction, compute_repeated_fraction
from tercet.metrics.texts import compute_rouge_l
from tercet.privacy.forbidden import redact_sentences
from tercet.progress import track_progress
from tercet.storage import PathLike

_MAX_RESPONSE_SENTENCES = 32
_RESERVOIR_DOCUMENTS = 5000  # from which the samples are taken
_EXAMPLE_COUNT = 5


@dataclasses.dataclass
class EvaluationRow:
    """A metric that does not apply is None."""

    name: str
    l2: float | None = None
    l2_r: float | None = None
    par: float | None = None
    ca: float | None = None
    mi_alone: float | None = None  # of the sentence decoded without its context
    mi: float | None = None  # of the sentence decoded after its context, as are the next three
    loss: float | None = None
    copied: float | None = None
    followed: float | None = None
    endings: float | None = None
    rouge_l: float | None = None
    ovl3: float | None = None
    rep4: float | None = None
    examples: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Evaluation:
    rows: list[EvaluationRow]
    contexts: list[str]  # of the rows' examples


class _EndingChoice(msgspec.Struct):
    context: list[str] | str
    right: str
    wrong: str


def evaluate_concepts(
    models: Sequence[PathLike], inputs: Inputs, ranker: PathLike | None = None, **options: Unpack[EvaluateKeywords]
) -> Evaluation:
    """Evaluate `models` of one space on the held-out documents in `inputs`.

    With `ranker`, every other stochastic model gets a second row, for the concepts that `ranker` selects.
    """
    settings = EvaluateSettings.parse_keywords(options)
    if isinstance(models, str | Path) or not models or not all(isinstance(model, str | Path) for model in models):
        raise InputError("Pass a list of one or more model directories.")
    first_model = ConceptModel.load(models[0], settings.device)
    space = first_model.space
    choices = _read_ending_choices(Path(settings.endings), settings.encoding, space) if settings.endings else []
    loaded_models = [first_model, *(ConceptModel.load(directory, space=space) for directory in models[1:])]
    ranker_model = None if ranker is None else ConceptModel.load(ranker, space=space)
    evaluator = _Evaluator(space, inputs, settings)
    rows = []
    with track_progress("evaluating") as report_progress:
        for index, (directory, model) in enumerate(zip(models, loaded_models, strict=True)):
            rows.append(evaluator.evaluate_model(str(directory), model, None))
            rows[-1].endings = _compute_ending_accuracy(choices, model.score_batch)
            if ranker is not None and model.method.is_stochastic and Path(directory) != Path(ranker):
                rows.append(evaluator.evaluate_model(f"{directory}, reranked", model, ranker_model))
            report_progress((index + 1) / (len(models) + 2))
        rows += evaluator.evaluate_references(choices)
    return Evaluation(rows, [" ".join(context) for context in evaluator.recent_contexts[:_EXAMPLE_COUNT]])


class _Evaluator:
    """Samples target sentences, each with its true context. The target of a prompt is its response's first sentence."""

    def __init__(self, space: ConceptSpace, inputs: Inputs, settings: EvaluateSettings) -> None:
        self.space, self.settings = space, settings
        self.rng = np.random.default_rng(settings.seed)
        texts, _ = sample_reservoir(
            (
                text
                for text in space.splitter.iter_texts(inputs, settings.encoding, settings.column)
                if _get_target_positions(text, settings.last)
            ),
            max(settings.samples, _RESERVOIR_DOCUMENTS),
            settings.seed,
        )
        if len(texts) < 2:
            raise InputError(
                f"{describe_files(list_files(inputs))} needs at least two documents "
                "that have a second sentence to predict."
            )
        targets = [
            (index, position)
            for index, text in enumerate(texts)
            for position in _get_target_positions(text, settings.last)
        ]
        samples = [targets[index] for index in sorted(self.rng.permutation(len(targets))[: settings.samples])]
        self.contexts = [texts[index].sentences[:position] for index, position in samples]
        self.recent_contexts = [context[-MAX_CONTEXT_SENTENCES:] for context in self.contexts]
        self.target_sentences = [texts[index].sentences[position] for index, position in samples]
        self.responses = {
            row: texts[index].sentences[position:]
            for row, (index, position) in enumerate(samples)
            if texts[index].prompt
        }
        self.documents = [texts[index].sentences for index, _ in targets]  # each is repeated once per target
        document_indices = np.array([index for index, _ in samples])
        self.negative_mask = document_indices[:, None] != document_indices
        self.target_embeddings = space.encoder.encode_sentences(self.target_sentences)
        self.context_embeddings = np.split(
            space.encoder.encode_sentences([sentence for context in self.recent_contexts for sentence in context]),
            np.cumsum(list(map(len, self.recent_contexts)))[:-1],
        )
        self.scorer = ContextScorer(
            load_causal_model(settings.judge, str(space.device), flag="--judge", is_checked=True)
        )
        self.options = DecodingOptions.from_settings(settings)
        self.seeds = self.rng.integers(2**32, size=len(samples)).tolist()

    def evaluate_model(self, name: str, model: ConceptModel, ranker: ConceptModel | None) -> EvaluationRow:
        predictions = model.predict_embeddings(self.contexts, ranker, self.settings)
        embeddings = self.space.embedder.restore_norm(predictions)
        if self.space.lexical:  # which would read a prediction's noise as words, unless `decode` estimates that noise
            without_context = self.space.decode(embeddings)
        else:
            without_context = self.space.decode_predictions(embeddings, None, DecodingOptions(), self.seeds)
        with_context = self.space.decode_predictions(embeddings, self.contexts, self.options, self.seeds)
        row = self._compute_row(name, predictions, without_context, with_context)
        if guard := model.recitation_guard:
            row.examples = [redact_sentences([example], [guard])[0] for example in row.examples]
        if self.responses:
            options = {name: getattr(self.settings, name) for name in PredictSettings.get_field_names()}
            prompts = [self.contexts[index] for index in self.responses]
            responses = model.predict(prompts, ranker, sentences=_MAX_RESPONSE_SENTENCES, **options)
            self._add_response_metrics(row, [[prediction.text for prediction in response] for response in responses])
        return row

    def evaluate_references(self, choices: list[_EndingChoice]) -> list[EvaluationRow]:
        last_sentences = [context[-1] for context in self.contexts]
        documents = [self.documents[index] for index in self.rng.integers(len(self.documents), size=len(self.contexts))]
        random_sentences = [sentences[self.rng.integers(len(sentences))] for sentences in documents]
        true_row = self._compute_reference_row("true sentence", self.target_sentences, list(self.responses.values()))
        repeat_row = self._compute_reference_row(
            "last sentence again",
            last_sentences,
            [[last_sentences[row]] * len(response) for row, response in self.responses.items()],
        )
        repeat_row.endings = _compute_ending_accuracy(choices, self._score_by_similarity)
        random_row = self._compute_reference_row(
            "random sentence",
            random_sentences,
            [documents[row][-len(response) :] for row, response in self.responses.items()],
        )
        medians = np.tile(to_numpy(self.space.scaler.median[: self.space.meaning_width]), (len(self.contexts), 1))
        without_context = self.space.decode_predictions(medians, None, DecodingOptions(fidelity=0), self.seeds)
        options = dataclasses.replace(self.options, fidelity=0, candidate_count=1)
        with_context = self.space.decode_predictions(medians, self.contexts, options, self.seeds)
        return [
            true_row,
            repeat_row,
            random_row,
            self._compute_row("decoder with no concept", medians, without_context, with_context),
        ]

    def _compute_reference_row(self, name: str, sentences: list[str], responses: list[list[str]]) -> EvaluationRow:
        row = self._compute_row(name, self.space.encoder.encode_sentences(sentences), sentences, sentences)
        row.followed = None
        if responses:
            self._add_response_metrics(row, responses)
        return row

    def _compute_row(
        self, name: str, predictions: np.ndarray, without_context: list[str], with_context: list[str]
    ) -> EvaluationRow:
        """Measure the embeddings in `predictions`, and the sentences decoded from them without and with context."""
        score = self.scorer.score_sentences(self.contexts, with_context)
        context_free_score = (
            score if without_context is with_context else self.scorer.score_sentences(self.contexts, without_context)
        )
        return EvaluationRow(
            name,
            l2=vectors.compute_mean_distance(predictions, self.target_embeddings),
            l2_r=vectors.compute_mean_distance(
                self.space.encoder.encode_sentences(without_context), self.target_embeddings
            ),
            par=vectors.compute_paraphrasing_ratio(predictions, self.target_embeddings, self.context_embeddings),
            ca=vectors.compute_contrastive_accuracy(predictions, self.target_embeddings, self.negative_mask),
            mi_alone=context_free_score.mutual_information,
            mi=score.mutual_information,
            loss=score.loss,
            copied=mean(
                compute_copied_fraction(text, " ".join(context), 3)
                for text, context in zip(with_context, self.recent_contexts, strict=True)
            ),
            followed=vectors.compute_retrieval_accuracy(self.space.encoder.encode_sentences(with_context), predictions),
            examples=with_context[:_EXAMPLE_COUNT],
        )

    def _add_response_metrics(self, row: EvaluationRow, responses: list[list[str]]) -> None:
        texts = [" ".join(sentences) for sentences in responses]
        prompts = [" ".join(self.contexts[index]) for index in self.responses]
        row.rouge_l = mean(map(compute_rouge_l, texts, map(" ".join, self.responses.values())))
        row.ovl3 = mean(compute_copied_fraction(prompt, text, 3) for prompt, text in zip(prompts, texts, strict=True))
        row.rep4 = mean(map(compute_repeated_fraction, texts))

    def _score_by_similarity(self, contexts: list[list[str]], ending_pairs: list[list[str]]) -> np.ndarray:
        """Return the cosine [contexts, 2] of each ending with the last sentence of its context."""
        last_embeddings = self.space.encoder.encode_sentences([(context or [""])[-1] for context in contexts])
        ending_embeddings = self.space.encoder.encode_sentences([ending for pair in ending_pairs for ending in pair])
        return vectors.compute_cosines(ending_embeddings.reshape(len(contexts), 2, -1), last_embeddings[:, None])


def _get_target_positions(text: SegmentedText, is_last_only: bool) -> range:
    positions = range(1, len(text.sentences))
    return positions[text.prompt - 1 : text.prompt] if text.prompt else positions[-1:] if is_last_only else positions


def _compute_ending_accuracy(
    choices: list[_EndingChoice], score_endings: Callable[[list[list[str]], list[list[str]]], Any]
) -> float | None:
    """Return the fraction of `choices` in which the right ending scores higher. A tie counts as one half."""
    if not choices:
        return None
    scores = score_endings(
        [list(choice.context) for choice in choices], [[choice.right, choice.wrong] for choice in choices]
    )
    right_scores, wrong_scores = np.array(scores).T
    return float(np.mean((1 + np.sign(right_scores - wrong_scores)) / 2))


def _read_ending_choices(file: Path, encoding: str, space: ConceptSpace) -> list[_EndingChoice]:
    choices: list[_EndingChoice] = []
    for path in list_files(file):
        with InputFile(path, encoding).open_source() as source:
            choices += iter_json_records(source, _EndingChoice, '"context", "right" and "wrong"')
    if not choices:
        raise InputError(f"There are no endings in {file}. Pass a file that is not empty.")
    return [
        _EndingChoice(space.sentences(choice.context), choice.right, choice.wrong)
        if isinstance(choice.context, str)
        else choice
        for choice in choices
    ]
