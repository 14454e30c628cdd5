"""The likeness of a bot's replies to the person's, by classifiers that have no part in training or ranking."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tercet.chat.report.turns import Turn
from tercet.corpus.sampling import iter_spaced_indices
from tercet.metrics.likeness import AuthorshipClassifier, Proportion, measure_discrimination

MIN_REPLIES = 10  # for any likeness figure
RELIABLE_REPLIES = 200  # with fewer, the discriminator has too little to learn from, and its accuracy is too low

_MIN_DISCRIMINATED_REPLIES = 20
_MIN_AUTHOR_TURNS = 10
_MAX_OTHER_AUTHORS = 5
_MIN_UNIQUE_CHARACTERS = 20  # an equal text of this length is a copy, not a habit such as "lol"


@dataclass(frozen=True)
class Likeness:
    """`bot`, `person`, `base` and `others` are the fractions of their texts that are attributed to the person."""

    replies: int
    bot_length: float  # mean characters per reply
    person_length: float
    discriminator: Proportion | None = None  # its accuracy at telling the bot's replies from the person's
    authors: int = 0  # the classes of the authorship classifier; 0 if there are too few turns to train it
    bot: Proportion | None = None
    person: Proportion | None = None
    base: Proportion | None = None  # the untuned base model
    others: Proportion | None = None  # the other speakers

    def list_rows(self) -> list[tuple[str, str]]:
        """Return a heading and a value for each figure."""
        rates = {"bot's": self.bot, "person's own": self.person, "untuned base's": self.base}
        rows = [("Held-out replies", f"{self.replies:,}; ranges are 95% intervals")]
        if self.authors:
            rows.append(("Authorship classifier", f"chooses among {self.authors} authors, and picks the person for"))
            rows += [(f"  the {name} replies", str(rate)) for name, rate in rates.items() if rate]
            rows += [("  other people's turns", str(self.others))] * bool(self.others)
        if self.discriminator:
            caveat = "; underestimated with so few replies" * (self.replies < RELIABLE_REPLIES)
            rows.append(("Bot told from person", f"{self.discriminator}; 50% is indistinguishable{caveat}"))
        return [*rows, ("Mean length", f"{self.bot_length:.0f} characters; the person's is {self.person_length:.0f}")]

    def __str__(self) -> str:
        return "\n".join(f"{heading:<30}{value}" for heading, value in self.list_rows())


def fit_authorship(
    training: Sequence[Turn], held_out: Sequence[Turn], max_turns: int
) -> AuthorshipClassifier[str | None] | None:
    """Return a classifier of the person (`None`) and the most frequent other speakers, or None if either has few turns.

    It is trained on at most `max_turns` of `training`, and on no copy of a turn in `held_out`.
    """
    excluded = {turn.text for turn in held_out if len(turn.text) >= _MIN_UNIQUE_CHARACTERS}
    counts = Counter(turn.speaker for turn in training if not turn.is_own)
    # The remaining speakers are one class, named "".
    named = {speaker for speaker, count in counts.most_common(_MAX_OTHER_AUTHORS - 1) if count >= _MIN_AUTHOR_TURNS}
    texts_by_author: dict[str | None, list[str]] = defaultdict(list)
    for turn in training:
        if turn.text not in excluded:
            texts_by_author[None if turn.is_own else turn.speaker if turn.speaker in named else ""].append(turn.text)
    classes = {author: texts for author, texts in texts_by_author.items() if len(texts) >= _MIN_AUTHOR_TURNS}
    if None not in classes or len(classes) < 2:
        return None
    limit = max_turns // len(classes)
    return AuthorshipClassifier(
        {author: [texts[i] for i in iter_spaced_indices(len(texts), limit)] for author, texts in classes.items()}
    )


def measure_likeness(
    classifier: AuthorshipClassifier[str | None] | None,
    cases: Sequence[Turn],
    replies: Sequence[str],
    other_texts: Sequence[str],
    base_replies: Sequence[str] = (),
    seed: int = 0,
) -> Likeness:
    """Compare `replies` with the person's `cases`, one for each. `other_texts` are held-out turns of other speakers."""
    real = [case.text for case in cases]
    bot_length, person_length = (round(statistics.fmean(map(len, texts)), 1) for texts in (replies, real))
    discriminator = measure_discrimination(real, replies, seed) if len(real) >= _MIN_DISCRIMINATED_REPLIES else None
    if classifier is None:
        return Likeness(len(real), bot_length, person_length, discriminator)
    rates = (
        classifier.measure_attribution(texts, None) if texts else None
        for texts in (replies, real, base_replies, other_texts)
    )
    return Likeness(len(real), bot_length, person_length, discriminator, len(classifier.authors), *rates)
