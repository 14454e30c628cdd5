"""Everything that differs between the kinds of model: endpoints, allowed fields, defaults and embeddings."""

from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, ClassVar

import tercet
from tercet.chat.settings import ReplySettings
from tercet.engines import wrap_tokenizer
from tercet.inference.tokenizer import Tokenizer
from tercet.serve.embedders import SpaceEmbedder, WordEmbedder
from tercet.serve.protocols import EmbeddingModel
from tercet.serve.settings import (
    CONCEPT_FIELDS,
    FIELD_LIMITS,
    MAX_REPLY_TOKENS,
    REASONER_FIELDS,
    REASONER_LIMITS,
    REPLY_FIELDS,
    THINKER_FIELDS,
)
from tercet.storage import MANIFEST_FILE, Manifest, PathLike
from tercet.storage.manifest import BASELINE_KIND, REASONING_KIND, REPORT_FILE
from tercet.thinking.settings import SpeakSettings

CHAT, RESPONSES = "/v1/chat/completions", "/v1/responses"
COMPLETIONS, EMBEDDINGS = "/v1/completions", "/v1/embeddings"
THINK, WORDS = "/api/think", "/api/words"

_WARM_UP_TEXT = "Hello."


class ServedModel:
    """A loaded model, with defaults that the subclass for its kind may override."""

    # By supported endpoint, the fields that a request may have in addition to the endpoint's own.
    allowed_fields: ClassVar[Mapping[str, Set[str]]]
    field_limits: ClassVar[Mapping[str, int]] = FIELD_LIMITS
    greedy_options: ClassVar[Mapping[str, Any]] = {}  # defaults of a completion with temperature 0
    default_draft_count = SpeakSettings.drafts  # for scheduling, if the request does not set `drafts`
    uses_device = True
    guide_names: Sequence[str] = ()
    report_file: Path | None = None
    public_prefix: Sequence[int] = ()  # of every prompt, such as the chat template's system message

    def __init__(self, name: str, directory: PathLike, manifest: Manifest, device: str) -> None:
        self.name, self.display_kind = name, manifest.display_kind
        self.model = tercet.load(directory, device=device) if self.uses_device else tercet.load(directory)
        created = int(Path(directory, MANIFEST_FILE).stat().st_mtime)
        self.card = {"id": name, "object": "model", "created": created, "owned_by": "tercet", "kind": manifest.kind}

    @property
    def embedding_model(self) -> EmbeddingModel:
        return SpaceEmbedder(self.model.space)

    @property
    def tokenizer(self) -> Tokenizer:
        return wrap_tokenizer(self.model.tokenizer)

    @property
    def max_reply_tokens(self) -> int:
        return MAX_REPLY_TOKENS

    def warm_up(self) -> None:
        """Run each endpoint's computation once, so that no request waits for loading, conversion or compilation."""
        if EMBEDDINGS in self.allowed_fields:
            self.embedding_model.embed_texts([_WARM_UP_TEXT])
        if COMPLETIONS in self.allowed_fields:
            self.model.generate(self.build_context(_WARM_UP_TEXT), sentences=1)
        if CHAT in self.allowed_fields:
            self.model.reply([_WARM_UP_TEXT], candidates=2, max_tokens=2)

    def build_context(self, prompt: str) -> list[str]:
        """Return `prompt` as a context for `CompletionModel.iter_completion_steps`."""
        return [prompt]

    def parse_reply_settings(self, options: Mapping[str, Any]) -> ReplySettings:
        """Return the settings of a reply with `options`, including the model's own defaults."""
        return self.model.parse_reply_options(options)

    def build_sampling_options(self, temperature: float) -> dict[str, Any]:
        """Return the keywords of a completion with `temperature`, which its extra fields override."""
        return {"temperature": temperature, **(self.greedy_options if temperature == 0 else {})}

    def count_sequences(self, options: Mapping[str, Any], minimum: int = 1) -> int:
        """Return the number of sequences or plans that one choice holds at once. `options` may still be invalid."""
        counts = options.get("plans"), options.get("candidates"), options.get("drafts", self.default_draft_count)
        return max([minimum, *(count for count in counts if isinstance(count, int))])


class ServedWords(ServedModel):
    allowed_fields: ClassVar = {EMBEDDINGS: set(), WORDS: set()}
    uses_device = False

    @property
    def embedding_model(self) -> EmbeddingModel:
        return WordEmbedder(self.model)

    def warm_up(self) -> None:
        self.model.tokenize(_WARM_UP_TEXT)
        self.model.combine(self.model.words[:1], [], 1)


class ServedChat(ServedModel):
    allowed_fields: ClassVar = {CHAT: REPLY_FIELDS, RESPONSES: REPLY_FIELDS}
    default_draft_count = 1

    def __init__(self, name: str, directory: PathLike, manifest: Manifest, device: str) -> None:
        super().__init__(name, directory, manifest, device)
        self.report_file = file if (file := Path(directory, REPORT_FILE).absolute()).is_file() else None
        self.public_prefix = self.model.layout.prefix
        self.card |= {"report": self.report_file is not None, "memory": self.model.memory is not None}

    @property
    def max_reply_tokens(self) -> int:
        return min(MAX_REPLY_TOKENS, self.model.forward_model.context_length // 2)

    def warm_up(self) -> None:
        super().warm_up()
        self.model.backward_scores([_WARM_UP_TEXT], [_WARM_UP_TEXT])  # the reply may have had no candidate to score


class ServedSpace(ServedModel):
    allowed_fields: ClassVar = {EMBEDDINGS: set()}

    @property
    def embedding_model(self) -> EmbeddingModel:
        return SpaceEmbedder(self.model)


class ServedConcepts(ServedModel):
    allowed_fields: ClassVar = {COMPLETIONS: CONCEPT_FIELDS, EMBEDDINGS: set()}

    def build_context(self, prompt: str) -> list[str]:
        return self.model.space.sentences(prompt)


class ServedThinker(ServedModel):
    allowed_fields: ClassVar = {
        CHAT: REPLY_FIELDS | THINKER_FIELDS,
        RESPONSES: REPLY_FIELDS | THINKER_FIELDS,
        COMPLETIONS: THINKER_FIELDS,
        EMBEDDINGS: set(),
        THINK: THINKER_FIELDS | {"seed", "temperature"},
    }
    greedy_options: ClassVar = {"initial_noise": 0, "drafts": 1}

    def __init__(self, name: str, directory: PathLike, manifest: Manifest, device: str) -> None:
        super().__init__(name, directory, manifest, device)
        self.guide_names = self.model.guide_names
        self.card |= {"replies": self.model.is_dialogue_model, "guides": self.guide_names}

    def parse_reply_settings(self, options: Mapping[str, Any]) -> ReplySettings:
        return self.model.parse_reply_options(options).reply_settings


class ServedReasoner(ServedModel):
    allowed_fields: ClassVar = {COMPLETIONS: REASONER_FIELDS, THINK: REASONER_FIELDS | {"seed"}}
    field_limits: ClassVar = REASONER_LIMITS
    default_draft_count = 1

    @property
    def tokenizer(self) -> Tokenizer:
        return self.model.tokenizer

    def build_sampling_options(self, temperature: float) -> dict[str, Any]:
        """A reasoning model selects its most confident answer, at any `temperature`."""
        return {}


class ServedBaseline(ServedModel):
    allowed_fields: ClassVar = {COMPLETIONS: {"sentences"}}


ADAPTERS: dict[str, type[ServedModel]] = {
    "words": ServedWords,
    "chat": ServedChat,
    "space": ServedSpace,
    "concepts": ServedConcepts,
    "thinking": ServedThinker,
    REASONING_KIND: ServedReasoner,
    BASELINE_KIND: ServedBaseline,
}
