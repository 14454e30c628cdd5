"""The cases of a comparison. They depend on the data and the settings, and not on the models."""

import itertools
import random
from dataclasses import dataclass

from tercet.corpus.document_record import Document
from tercet.corpus.documents import iter_documents
from tercet.corpus.files import describe_files, list_files
from tercet.corpus.input_conversion import DocumentInputs, convert_inputs
from tercet.corpus.problems import split_prompt
from tercet.corpus.sampling import sample_reservoir
from tercet.corpus.sentences import split_document
from tercet.corpus.settings import SplitSettings
from tercet.errors import InputError
from tercet.evaluation.settings import ComparisonSettings

_MAX_CONTEXT_SENTENCES = 32  # of a document


@dataclass(frozen=True)
class Case:
    turns: list[list[str]]  # the sentences of each turn of the context; a document has one turn
    reference: list[str]  # the sentences that follow in the data
    is_response: bool  # if so, a model is not told the length of `reference`

    @property
    def context(self) -> list[str]:
        return list(itertools.chain(*self.turns))


def sample_cases(inputs: DocumentInputs, settings: ComparisonSettings) -> list[Case]:
    """Return one case for each of up to `settings.samples` random documents or dialogues, in their order."""
    rng = random.Random(settings.seed)
    with convert_inputs(inputs, settings) as files:
        cases = (
            _build_response_case(document, rng) if document.turns else _build_document_case(document, settings, rng)
            for document in iter_documents(files, settings.encoding, settings.column)
        )
        sample, _ = sample_reservoir(filter(None, cases), settings.samples, settings.seed)
        if not sample:
            raise InputError(
                f"{describe_files(list_files(files))} has no second sentence and no response to predict. "
                "In plain text, a blank line ends a document."
            )
    return sample


def _build_document_case(document: Document, settings: ComparisonSettings, rng: random.Random) -> Case | None:
    sentences = split_document(document, SplitSettings())
    if (length := min(settings.sentences, len(sentences) - 1)) < 1:
        return None
    start = rng.randint(1, len(sentences) - length)
    return Case([sentences[:start][-_MAX_CONTEXT_SENTENCES:]], sentences[start : start + length], is_response=False)


def _build_response_case(document: Document, rng: random.Random) -> Case | None:
    """Select one of the turns that training would learn from."""
    turns = list(map(split_prompt, document.turns or ()))
    weights = document.weights or [1.0] * len(turns)
    indices = [index for index, turn in enumerate(turns) if turn and weights[index] and any(turns[:index])]
    if not indices:
        return None
    index = rng.choice(indices)
    return Case(list(filter(None, turns[:index])), turns[index], is_response=True)
