"""How much a bot of each of the three most talkative senders writes like them, on their latest chats.

The chats with an even index among those are for tuning, and are not used here. Replies are cached beside the model.
"""

import functools
import json
import random
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np

import tercet
from benchmarks.chat_senders import PERSON, list_exchanges, read_chats, split_chats, train_bot
from benchmarks.harness import parse_arguments
from benchmarks.passage_metrics import BootstrapMean
from tercet.chat.layout import ChatLayout
from tercet.concepts.evaluation.context_scorer import ContextScorer
from tercet.engines import load_causal_model
from tercet.lm.names import ENGLISH_BASE, SCORING_MODEL
from tercet.metrics.likeness import AuthorshipClassifier, measure_discrimination
from tercet.metrics.ngrams import compute_copied_fraction, split_words

_SPEAKER_COUNT, _AUTHOR_TURNS = 6, 1500
_PROMPT_MESSAGES = 20
_BATCH_SIZE = 10


def list_own_turns(chats):
    return [turn.text for chat in chats for turn in chat if turn.speaker == PERSON]


def generate_cached(file, load_bot, histories, **options):
    """Return a reply for each history. Only those that `file` lacks are generated."""
    replies = json.loads(file.read_text()) if file.exists() else []
    bot = load_bot() if len(replies) < len(histories) else None
    while (start := len(replies)) < len(histories):
        replies += [r.text for r in bot.reply_batch(histories[start : start + _BATCH_SIZE], seed=start, **options)]
        file.write_text(json.dumps(replies))
    return replies[: len(histories)]


def load_prompted_base(training_chats, bot_directory):
    """Return the untuned base, with some of the person's messages in its system prompt. It decodes as the bot does."""
    base, bot = tercet.ChatModel.load(ENGLISH_BASE), tercet.load(bot_directory)
    base.style, base.reply_defaults, base.forward_weight = bot.style, bot.reply_defaults, bot.forward_weight
    base.token_frequencies = bot.token_frequencies
    messages = [m for chat in training_chats for turn in chat if turn.speaker == PERSON for m in turn.messages]
    examples = "\n".join(random.Random(0).sample(messages, _PROMPT_MESSAGES))
    prompt = f"You are a person chatting with a friend. Reply briefly, in the style of your messages:\n{examples}"
    template = replace(base.layout.template, prefix=f"<|im_start|>system\n{prompt}<|im_end|>\n")
    base.layout = ChatLayout(base.forward_model, template)
    return base


def fit_authorship():
    """The classifier sees only chats that precede each sender's test chats."""
    turns = {rank: list_own_turns(split_chats(read_chats(rank))[0]) for rank in range(_SPEAKER_COUNT)}
    return AuthorshipClassifier({r: random.Random(0).sample(t, min(len(t), _AUTHOR_TURNS)) for r, t in turns.items()})


def compute_mutual_information(scorer, histories, reply_lists):
    """Return, per list of replies, the MI per token under GPT-2. The replies to a history share its forward pass."""
    texts = [text for replies in zip(*reply_lists, strict=True) for text in replies]
    prompts = ["\n".join(history) + "\n" for history in histories for _ in reply_lists]
    log_probs, token_counts = scorer.compute_log_probs(prompts, texts)
    gains = log_probs - scorer.compute_log_probs([""] * len(texts), texts)[0]
    step = len(reply_lists)
    return [BootstrapMean(gains[index::step], token_counts[index::step]) for index in range(step)]


def describe_replies(classifier, rank, histories, real, replies):
    attributed = [BootstrapMean(np.equal(classifier.predict_authors(texts), rank)) for texts in (replies, real)]
    words = [BootstrapMean([len(split_words(text)) for text in texts]) for texts in (replies, real)]
    trigram_counts = np.maximum(np.array(words[0].values) - 2, 0)
    copied = [compute_copied_fraction(r, "\n".join(h), 3) for r, h in zip(replies, histories, strict=True)]
    return (
        f"{len(replies)} replies; told from the person's {measure_discrimination(real, replies)}; "
        f"attributed {attributed[0]:.0%}, against {float(attributed[1]):.0%}: "
        f"{attributed[0].format_ratio(attributed[1])} of the person's rate; "
        f"copied {BootstrapMean(copied * trigram_counts, trigram_counts):.1%}; "
        f"length {words[0].format_ratio(words[1])}; "
        f"lines {statistics.fmean(len(text.splitlines()) for text in replies):.2f}"
    )


def main():
    options = parse_arguments(
        __doc__, models="models/personal", senders=[0, 1, 2], minutes=10.0, replies=300, base_replies=300
    )
    classifier, scorer = fit_authorship(), ContextScorer(load_causal_model(SCORING_MODEL))
    pooled_real, pooled_replies = [], []
    for rank in options.senders:
        training_chats, test_chats = split_chats(read_chats(rank))
        directory = Path(options.models, f"sender-{rank}")
        train_bot(training_chats, directory, options.minutes)
        histories, real = zip(*list_exchanges(test_chats[1::2])[: options.replies], strict=True)
        load_bot = functools.partial(tercet.load, directory)
        replies = generate_cached(Path(f"{directory}.replies.json"), load_bot, histories, memory=False)
        base_replies = generate_cached(
            Path(f"{directory}.ranked-base-replies.json"),
            functools.partial(load_prompted_base, training_chats, directory),
            histories[: options.base_replies],
        )
        pooled_real += real
        pooled_replies += replies
        print(f"sender {rank}")
        for name, texts in (("bot", replies), ("prompted base", base_replies)):
            print(f"  {name}: {describe_replies(classifier, rank, histories[: len(texts)], real[: len(texts)], texts)}")
        bot_mi, own_mi = compute_mutual_information(scorer, histories, [replies, real])
        print(f"  MI {bot_mi:.2f}, the person's {own_mi:.2f}: {bot_mi.format_ratio(own_mi)}")
    print(f"all senders: told from the person's {measure_discrimination(pooled_real, pooled_replies)}")


if __name__ == "__main__":
    main()
