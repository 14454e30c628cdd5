"""The decoder's text format: one sentence per line, and an empty line after a turn or a document."""

from collections.abc import Iterable, Sequence

from tercet.inference.decoding import DecodingConstraints, Hypothesis, find_repeating_tokens
from tercet.inference.examples import Tokens
from tercet.inference.model import TextModel
from tercet.text.unicode import is_english, is_korean

TURN_SEPARATOR = ""  # in a list of sentences, it ends a turn
MAX_CONTEXT_TOKENS = 128
MAX_SENTENCE_TOKENS = 128  # of a generated sentence
_MAX_TOKEN_RUN = 4  # the ban on repeated n-grams prevents longer runs of one token
_ENGLISH_PRIMER = ("The museum opened in 1990.", "Most plants need light, although some do not.", "She laughed.")
_KOREAN_PRIMER = ("박물관은 1990년에 문을 열었다.", "오늘 날씨가 좋네요.", "열쇠 어디 있어?")


def format_line(sentence: str) -> str:
    """Return `sentence` on one line. The leading space gives a name the same tokens at every position."""
    return " " + " ".join(sentence.split())


def choose_primer(sentences: Sequence[str]) -> Sequence[str]:
    """Return unrelated lines in the language of `sentences`, or none for another language.

    They show the format to a pretrained decoder, which otherwise starts a document as source code or as wrapped text.
    """
    if is_english(sentences):
        return _ENGLISH_PRIMER
    return _KOREAN_PRIMER if 2 * sum(map(is_korean, sentences)) > len(sentences) else ()


class PromptBuilder:
    def __init__(self, model: TextModel) -> None:
        self.model = model
        self.newline_token = model.encode_texts(["\n"])[0][-1]
        self.prefix_tokens = [model.start_token, self.newline_token]

    def tokenize_sentences(self, sentences: Iterable[str]) -> list[Tokens]:
        """Tokenize with a leading space, like `format_line`, but keep all other whitespace."""
        return self.model.encode_texts([" " + sentence for sentence in sentences])

    def tokenize_lines(self, sentences: Sequence[str]) -> list[Tokens]:
        """Tokenize each of `sentences` as one line, which ends with the newline token."""
        token_lists = self.model.encode_texts(list(map(format_line, sentences)))
        return [
            [*tokens, self.newline_token] if sentence else [self.newline_token]
            for sentence, tokens in zip(sentences, token_lists, strict=True)
        ]

    def tokenize_passage(self, sentences: Sequence[str]) -> Tokens:
        return [token for line in self.tokenize_lines(sentences) for token in line]

    def decode_hypothesis(self, hypothesis: Hypothesis) -> str:
        return " ".join(self.model.decode_tokens(hypothesis.tokens).split())

    def build_prompt(self, context: Sequence[str], max_tokens: int = MAX_CONTEXT_TOKENS) -> Tokens:
        """Return `prefix_tokens`, followed by the last complete sentences of `context` within `max_tokens`."""
        context_tokens: Tokens = []
        for line_tokens in reversed(self.tokenize_lines(context[-max_tokens // 4 :])):
            if len(context_tokens) + len(line_tokens) > max_tokens:
                break
            context_tokens = line_tokens + context_tokens
        return self.prefix_tokens + context_tokens

    def build_constraints(self, min_tokens: int = 1, max_tokens: int = MAX_SENTENCE_TOKENS) -> DecodingConstraints:
        """Return the constraints for generating one line, which must not consist of whitespace only."""

        def get_banned_tokens(prompt_index: int, tokens: Tokens) -> Tokens:
            is_whitespace = 0 < len(tokens) <= _MAX_TOKEN_RUN and not self.model.decode_tokens(tokens).strip()
            return self.model.special_tokens + find_repeating_tokens(tokens) + [self.newline_token] * is_whitespace

        return DecodingConstraints(self.newline_token, min_tokens, max_tokens, get_banned_tokens)
