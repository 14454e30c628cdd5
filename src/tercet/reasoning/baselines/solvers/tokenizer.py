"""A tokenizer for problems: a name has the same tokens at any position, and every sentence ends with a newline."""

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from transformers import PreTrainedTokenizerFast

from tercet.inference.examples import Tokens
from tercet.lm.tokenizer import TransformersTokenizer
from tercet.text.korean import KOREAN_PARTICLES
from tercet.training.bases import train_tokenizer

_MAX_VOCABULARY_SIZE, _MAX_CACHED_SENTENCES = 8000, 1_000_000
_SENTENCE_ENDS = (".\n", "?\n")  # one token each
_KOREAN_PARTICLE = re.compile(rf"(?<=[가-힣])({'|'.join(KOREAN_PARTICLES)})\b")


class ProblemTokenizer(TransformersTokenizer):
    def __init__(self, source: Any) -> None:
        super().__init__(source)
        vocabulary = source.get_vocab()
        self.vocabulary_size, self.end_token = len(source), int(source.eos_token_id)
        self.sentence_end_tokens = [vocabulary[text] for text in ("\n", *_SENTENCE_ENDS)]
        self._tokens_by_sentence: dict[str, Tokens] = {}

    @classmethod
    def from_sentences(cls, sentences: Iterable[str]) -> Self:
        # A newline before a Korean particle prevents the merges that would join it to a name.
        texts = [" " + _KOREAN_PARTICLE.sub(r"\n\1", sentence) for sentence in sentences]
        source = train_tokenizer(texts, _MAX_VOCABULARY_SIZE)
        source.add_tokens(list(_SENTENCE_ENDS))
        return cls(source)

    @classmethod
    def load_pretrained(cls, directory: Path) -> Self:
        return cls(PreTrainedTokenizerFast.from_pretrained(directory))

    def encode_passages(self, passages: Sequence[Sequence[str]]) -> list[Tokens]:
        """Return the tokens of each list of sentences, followed by `end_token`."""
        if len(self._tokens_by_sentence) > _MAX_CACHED_SENTENCES:
            self._tokens_by_sentence = {}
        cache = self._tokens_by_sentence
        if new_sentences := [s for s in set(itertools.chain.from_iterable(passages)) if s not in cache]:
            cache.update(zip(new_sentences, self.encode_texts([f" {s}\n" for s in new_sentences]), strict=True))
        return [[*itertools.chain.from_iterable(map(cache.__getitem__, p)), self.end_token] for p in passages]

    def decode_passage(self, tokens: Tokens) -> list[str]:
        """Return the sentences before the first `end_token`."""
        text = self.decode_text(list(itertools.takewhile(self.end_token.__ne__, tokens)))
        return [" ".join(line.split()) for line in text.split("\n") if line.strip()]
