"""Dialogues as tokens, in a model's chat template or else in DialoGPT's layout."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from tercet.chat.template import ChatTemplate
from tercet.corpus.dialogues import Dialogue
from tercet.engines import wrap_model
from tercet.inference.examples import Example, Tokens
from tercet.inference.model import TextModel
from tercet.progress import logger
from tercet.storage import is_model, read_manifest
from tercet.storage.migrations import is_chat_template_unused

_CONTROL_TOKEN = re.compile(r"<\S+>")  # some, such as Qwen3's <think>, are not marked special
_MIN_CONTENT_TOKENS = 8  # of a truncated turn

# From the texts and tokens of the trained turns to a mask for each, over its tokens and its end token.
type LossMaskBuilder = Callable[[list[str], list[Tokens]], list[list[bool]]]


class ChatLayout:
    def __init__(self, model: TextModel, template: ChatTemplate) -> None:
        self.model: Any = model  # a `LanguageModel` in training, and otherwise a `CausalModel`
        self.template, self.tokenizer = template, wrap_model(model).tokenizer
        self.prefix = self._encode_markup(template.prefix)
        self.reply_header = self._encode_markup(template.reply_header, template.assistant_end)
        # Indexed by whether the turn is the assistant's.
        headers, ends = (template.user_header, template.assistant_header), (template.user_end, template.assistant_end)
        self._headers = [self._encode_markup(header, template.assistant_end) for header in headers]
        self._ends = list(map(self._encode_markup, ends))
        self.end_token = self._ends[True][0]
        self.markup_tokens = sorted(set(itertools.chain(self.prefix, *self._headers, *self._ends)))
        added_tokens = self.tokenizer.added_tokens.items()
        control_tokens = {
            index for index, token in added_tokens if token.special or _CONTROL_TOKEN.fullmatch(token.content)
        }
        # A reply never contains these. Gemma 3 has an added token beyond its output layer.
        self.control_tokens = sorted(
            index for index in control_tokens - {self.end_token} if index < model.vocabulary_size
        )

    @classmethod
    def from_model(cls, model: TextModel) -> Self:
        """Return the layout that `model` was trained in."""
        tokenizer, source = wrap_model(model).tokenizer, model.name
        eos_token = tokenizer.eos_token or ""
        is_in_tercet_model = source and Path(source).is_dir() and is_model(Path(source).resolve().parent)
        if is_in_tercet_model and is_chat_template_unused(read_manifest(Path(source).resolve().parent)):
            return cls(model, ChatTemplate.build_dialogpt(eos_token))
        if template := ChatTemplate.parse_tokenizer(tokenizer):
            return cls(model, template)
        if tokenizer.chat_template:
            logger.warning(f"The chat template of {source} is not supported. Using DialoGPT's layout.")
        return cls(model, ChatTemplate.build_dialogpt(eos_token, tokenizer.decode(tokenizer.get_bos_tokens())))

    def adapt_for_training(self) -> Self:
        return type(self)(self.model, self.template.adapt_for_training(self.tokenizer.bos_token))

    def encode_contents(self, texts: Sequence[str]) -> list[Tokens]:
        """Tokenize texts as they are tokenized after a header: SentencePiece adds a space at the start of a string."""
        header = self.template.assistant_header
        if not header[-1:].isspace():
            return self.model.encode_texts(texts)
        anchor_length, spaces = len(self.model.encode_texts(["\n"])[0]), header[len(header.rstrip(" ")) :]
        return [tokens[anchor_length:] for tokens in self.model.encode_texts([f"\n{spaces}{text}" for text in texts])]

    def build_prompt(self, turns: Sequence[str], max_tokens: int) -> tuple[Tokens, list[str]]:
        """Return the prompt for a reply, and the turns in it: the last complete ones within `max_tokens`, or else
        the end of the last turn."""
        turns, capacity = list(turns[-max_tokens:]), max_tokens - len(self.prefix) - len(self.reply_header)
        contents, tokens, turn_count = self.encode_contents(turns), Tokens(), 0
        for content in reversed(contents):
            turn = self._build_turn(content, is_assistant=turn_count % 2 == 1).tokens
            if len(tokens) + len(turn) > capacity:
                break
            tokens, turn_count = turn + tokens, turn_count + 1
        if turn_count:
            return self.prefix + tokens + self.reply_header, turns[-turn_count:]
        content = contents[-1][-max(capacity - len(self._build_turn([], False)), _MIN_CONTENT_TOKENS) :]
        prompt = self.prefix + self._build_turn(content, False).tokens + self.reply_header
        return prompt, [self.model.decode_tokens(content)]

    def build_backward_examples(self, turns: Sequence[str], replies: Sequence[str], max_tokens: int) -> list[Example]:
        """Return per reply: the reply, then `turns` from last to first. Each scores the same tokens of `turns`."""
        contents = self.encode_contents(replies)
        prompts = [self.prefix + self._build_turn(content[1 - max_tokens // 2 :], False).tokens for content in contents]
        history = concatenate_examples(
            [
                self._build_turn(content, index % 2 == 0, [True] * (len(content) + 1))
                for index, content in enumerate(self.encode_contents(turns[::-1]))
            ]
        )
        length = max_tokens - max(map(len, prompts))
        return [
            Example(prompt + history.tokens[:length], [False] * len(prompt) + history.is_scored[:length])
            for prompt in prompts
        ]

    def build_examples(
        self,
        dialogues: Sequence[Dialogue],
        window: int,
        is_backward: bool = False,
        build_loss_masks: LossMaskBuilder | None = None,
        preambles: Sequence[str] = (),
    ) -> list[Example]:
        """Return training windows. The backward model reads each dialogue from its last turn to its first.

        `preambles`, if any, has a text for each turn of all `dialogues`. Only the assistant's turns include theirs.
        """
        step = -1 if is_backward else 1
        texts = [turn for dialogue in dialogues for turn in dialogue.turns[::step]]
        contents = self.encode_contents(texts)
        # Backward, a turn is trained if the reply to it is.
        trained_flags = [[False, *dialogue.is_trained[1:][::step]] for dialogue in dialogues]
        target_indices = list(itertools.compress(itertools.count(), itertools.chain.from_iterable(trained_flags)))
        masks = {index: [True] * (len(contents[index]) + 1) for index in target_indices}
        if build_loss_masks:
            targets = [texts[index] for index in target_indices], [contents[index] for index in target_indices]
            masks = dict(zip(target_indices, build_loss_masks(*targets), strict=True))
        preamble_indices = [index for index, text in enumerate(preambles) if text]
        preamble_tokens = dict(
            zip(preamble_indices, self.encode_contents([preambles[i] for i in preamble_indices]), strict=True)
        )
        examples: list[Example] = []
        turn_indices = itertools.count()
        for is_trained in trained_flags:
            segments = [
                self._build_turn(contents[index], is_assistant, masks.get(index, ()), preamble_tokens.get(index, ()))
                for is_assistant, index in zip(assign_roles(is_trained), turn_indices, strict=False)
            ]
            examples += iter_windows(segments, window, self.prefix)
        return examples

    def _build_turn(
        self, content: Tokens, is_assistant: bool, loss_mask: Sequence[bool] = (), preamble: Sequence[int] = ()
    ) -> Example:
        """`loss_mask` covers the content and the end token. The header and trailing whitespace are never scored."""
        header, end = [*self._headers[is_assistant], *(preamble if is_assistant else ())], self._ends[is_assistant]
        tokens = header + content + end
        return Example(tokens, [*[False] * len(header), *loss_mask, *[False] * len(tokens)][: len(tokens)])

    def _encode_markup(self, text: str, context: str = "") -> Tokens:
        """Tokenize template text as it is tokenized after `context`. Trailing spaces belong to the next content."""
        context_tokens, tokens = self.tokenizer.encode_markup([context, context + text.rstrip(" ")])
        return tokens[len(context_tokens) :]


def assign_roles(is_trained: Sequence[bool]) -> list[bool]:
    """Return whether each turn is the assistant's. Roles alternate backward from the end of each run of trained
    turns, as they do from the end of a prompt."""
    roles, is_assistant, is_next_trained = [], False, False
    for is_turn_trained in reversed(is_trained):
        is_assistant = (is_turn_trained and not is_next_trained) or not is_assistant
        is_next_trained = is_turn_trained
        roles.append(is_assistant)
    return roles[::-1]


def concatenate_examples(examples: Sequence[Example]) -> Example:
    tokens, is_scored = Tokens(), list[bool]()
    for example in examples:
        tokens += example.tokens
        is_scored += example.is_scored
    return Example(tokens, is_scored)


def iter_windows(turns: Sequence[Example], window_size: int, prefix: Sequence[int] = ()) -> Iterator[Example]:
    """Yield windows of at most `window_size` tokens that score each scored token once. Each starts with `prefix`, and
    a later one continues with the preceding turns as context."""
    dialogue, capacity = concatenate_examples(turns), window_size - len(prefix)
    tokens, is_scored, end = dialogue.tokens, dialogue.is_scored, 0
    turn_starts = list(itertools.accumulate(map(len, turns), initial=0))
    while True:
        try:
            first_scored = is_scored.index(True, end)
        except ValueError:
            return
        min_start = max(0, first_scored - capacity // 3)
        index = bisect.bisect_left(turn_starts, min_start)
        # Start at a turn boundary, unless that leaves only the scored turn's own header as context.
        has_context = turn_starts[index] < first_scored and (
            turn_starts[index + 1] <= first_scored or is_scored[first_scored - 1]
        )
        start = turn_starts[index] if has_context else min_start
        end = min(start + capacity, len(tokens))
        while not is_scored[end - 1]:
            end -= 1
        yield Example(
            [*prefix, *tokens[start:end]], [False] * (len(prefix) + first_scored - start) + is_scored[first_scored:end]
        )
