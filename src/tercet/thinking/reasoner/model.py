"""A trained reasoning model."""

import functools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, Unpack

import msgspec
import numpy as np

from tercet.concepts.backends import Array, load_torch_backend, numpy_backend, to_numpy
from tercet.concepts.space.model import validate_sentences
from tercet.corpus.problems import split_prompt
from tercet.engines import resolve_device
from tercet.errors import InputError, SettingError
from tercet.inference.activity import ActivePredicate, is_always_active
from tercet.inference.completion import complete_contexts
from tercet.inference.steps import Steps, iter_while_active, replace_yields
from tercet.keywords.thinking import ReasonKeywords
from tercet.storage import PathLike, read_manifest
from tercet.storage.manifest import REASONING_KIND
from tercet.thinking.constraints import PlanConstraints
from tercet.thinking.plan import DenoisingOutline
from tercet.thinking.reasoner.canvas import GAP, Canvas, Slot, SlotKind
from tercet.thinking.reasoner.network import ReasonerNetwork, ReasonerShape
from tercet.thinking.reasoner.sampler import DraftSampler
from tercet.thinking.reasoner.search import iter_search_steps
from tercet.thinking.reasoner.settings import MAX_SENTENCES, ReasonOptions, ReasonSettings
from tercet.thinking.reasoner.vocabulary import Vocabulary, WordTokenizer, compute_number_features

WEIGHTS_FILE, VOCABULARY_FILE, SHAPE_FILE = "reasoner.safetensors", "vocabulary.json", "shape.json"

type _Trace = list[list[str]]  # the answer after each denoising step, with "" for each open slot and for a gap


class Reasoner:
    """Solves problems in prose. It encodes a prompt's sentences, plans the answer's vectors, and decodes them."""

    tokenizer = WordTokenizer()

    def __init__(self, network: ReasonerNetwork, words: Sequence[str]) -> None:
        self.network, self.words = network, words

    @classmethod
    def load(cls, directory: PathLike, device: str = "auto", precision: str = "auto") -> Self:
        """Load the model that `train_thinker` saved without a space. It computes in float32 at any `precision`."""
        read_manifest(directory, REASONING_KIND)
        shape = msgspec.json.decode(Path(directory, SHAPE_FILE).read_bytes(), type=ReasonerShape)
        words = msgspec.json.decode(Path(directory, VOCABULARY_FILE).read_bytes(), type=list[str])
        device = resolve_device(device)
        xp = numpy_backend if device == "cpu" else load_torch_backend()
        return cls(ReasonerNetwork(xp, shape).load_weights(Path(directory, WEIGHTS_FILE), device), words)

    def generate(self, context: Sequence[str], **options: Unpack[ReasonKeywords]) -> list[str]:
        """Return the sentences of the answer to the problem that the texts of `context` state."""
        return self.generate_batch([context], **options)[0]

    def generate_batch(self, contexts: Sequence[Sequence[str]], **options: Unpack[ReasonKeywords]) -> list[list[str]]:
        """Like `generate` for each context, but faster. Context i uses `seed + i`."""
        return complete_contexts(self, contexts, options)

    def parse_completion_options(self, options: Mapping[str, Any]) -> ReasonOptions:
        """Validate the keywords of `generate`, without modifying `options`."""
        constraints, _ = PlanConstraints.split_keywords({"pins": options.get("pins")})
        settings = ReasonSettings.parse_keywords({name: value for name, value in options.items() if name != "pins"})
        for text in constraints.pins.values():
            if not isinstance(text, str) or len(split_prompt(text)) != 1:
                raise SettingError(f"A pin must be one sentence, not {text!r}.", "pins")
        return ReasonOptions(settings, constraints.pins)

    def iter_completion_steps(
        self,
        contexts: Sequence[Sequence[str]],
        seeds: Sequence[int],
        settings: ReasonOptions,
        is_active: ActivePredicate = is_always_active,
    ) -> Iterator[list[list[str]]]:
        """Yield empty answers after each forward pass, and then the answers."""

        def iter_answers() -> Iterator[list[list[str]]]:
            steps = self._iter_solving_steps(contexts, seeds, settings)
            traces = yield from replace_yields(steps, [list[str]() for _ in contexts])
            yield [trace[-1] for trace in traces]

        return iter_while_active(iter_answers(), is_active, len(contexts))

    def iter_events(
        self, context: Sequence[str], options: ReasonOptions
    ) -> Iterator[DenoisingOutline | list[str] | None]:
        """Yield None after each forward pass, then the chosen plan after each of its steps, and then the answer."""
        [trace] = yield from self._iter_solving_steps([context], [options.seed], options)
        yield from (DenoisingOutline(step, len(trace), outline) for step, outline in enumerate(trace, 1))
        yield trace[-1]

    def _iter_solving_steps(
        self, contexts: Sequence[Sequence[str]], seeds: Sequence[int], options: ReasonOptions
    ) -> Steps[list[_Trace]]:
        """Problems are batched by their unknown words, so that an answer cannot use those of another problem."""
        groups: dict[tuple[str, ...], dict[int, Canvas]] = {}
        vocabulary = Vocabulary(self.words)
        for index, context in enumerate(contexts):
            canvas = self._build_canvas(context, options, vocabulary)
            groups.setdefault(vocabulary.truncate_words(len(self.words)), {})[index] = canvas
        traces: dict[int, _Trace] = {}
        for unknown_words, canvases in groups.items():
            sampler = DraftSampler(self.network, self._build_word_table(unknown_words))
            group_seeds = [seeds[index] for index in canvases]
            drafts = yield from iter_search_steps(sampler, list(canvases.values()), group_seeds, options.settings)
            vocabulary = Vocabulary([*self.words, *unknown_words])
            for index, draft in zip(canvases, drafts, strict=True):
                traces[index] = [_decode_slots(slots, vocabulary) for slots in draft.history or [draft.slots]]
        return [traces[index] for index in range(len(contexts))]

    def _build_canvas(self, context: Sequence[str], options: ReasonOptions, vocabulary: Vocabulary) -> Canvas:
        sentences = split_prompt(validate_sentences(context))
        if not 1 <= len(sentences) <= MAX_SENTENCES:
            raise InputError(f"The prompt has {len(sentences):,} sentences. It must have from 1 to {MAX_SENTENCES}.")
        pins = options.pins
        sentence_count = options.settings.sentences or len(self.network.shape.templates)
        for index in pins:
            if not -(limit := sentence_count or MAX_SENTENCES // 2) <= index < limit:
                raise SettingError(f"The pin '{pins[index]}' is outside an answer of {limit} sentences.", "pins")
        slots: list[Slot] = [SlotKind.MASKED] * sentence_count
        if not sentence_count:  # the gap lies between the pins that count from the start and those from the end
            slots = [*[SlotKind.MASKED] * (max([-1, *pins]) + 1), *GAP, *[SlotKind.MASKED] * -min([0, *pins])]
        for index, text in pins.items():
            if slots[index] is not SlotKind.MASKED:
                raise SettingError(f"The pin '{text}' and another are for the same sentence. Remove one.", "pins")
            slots[index] = vocabulary.encode_sentence(*split_prompt(validate_sentences([text])))
        return Canvas(list(map(vocabulary.encode_sentence, sentences)), slots)

    def _build_word_table(self, unknown_words: Sequence[str]) -> Array:
        """An unknown word gets a random embedding, seeded by its text, with the distribution of the rare words."""
        if not unknown_words:
            return self._known_word_table
        rare = to_numpy(self.network.words)[len(self.words) // 2 :]
        mean, deviation = rare.mean(0), rare.std(0)
        rngs = (np.random.default_rng(zlib.crc32(word.encode())) for word in unknown_words)
        rows = np.array([rng.normal(mean, deviation) for rng in rngs], np.float32)
        table = self._embed_words(self.network.convert_array(rows), unknown_words)
        return self.network.xp.concat([self._known_word_table, table])

    @functools.cached_property
    def _known_word_table(self) -> Array:
        return self._embed_words(self.network.words, self.words)

    def _embed_words(self, embeddings: Array, words: Sequence[str]) -> Array:
        return self.network.embed_words(embeddings, self.network.convert_array(compute_number_features(words)))


def _decode_slots(slots: Sequence[Slot], vocabulary: Vocabulary) -> list[str]:
    visible_slots = (slot for slot in slots if slot is not SlotKind.GAP_END)
    return [vocabulary.decode_sentence(slot) if isinstance(slot, tuple) else "" for slot in visible_slots]
