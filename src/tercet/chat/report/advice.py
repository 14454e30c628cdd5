"""What to do about each poor or missing figure of a report."""

from collections.abc import Iterator

from tercet.chat.report.figures import ReportFigures
from tercet.chat.report.likeness import MIN_REPLIES, RELIABLE_REPLIES, Likeness

_MIN_TURNS = 1000
_MAX_LOSS_RATIO = 0.98  # after to before
_MAX_FILTERED_FRACTION = 0.15
_MIN_ATTRIBUTION_RATIO = 0.8  # the bot's rate to the person's
_MAX_DISCRIMINATION = 0.6  # of the interval's lower bound
_MAX_LENGTH_ERROR, _MIN_LENGTH_REPLIES = 1 / 3, 50  # the mean length of fewer replies is mostly noise


def list_advice(figures: ReportFigures) -> list[str]:
    advice = [*_iter_privacy_advice(figures), *_iter_training_advice(figures), *_iter_likeness_advice(figures)]
    return advice or ["No figure is poor. Try the bot with `tercet chat talk MODEL`."]


def _iter_privacy_advice(figures: ReportFigures) -> Iterator[str]:
    if not figures.is_masked:
        yield "The bot may repeat phone numbers and addresses. Before sharing it, train again without --no-masking."
    if not (audit := figures.audit):
        yield "The audit did not run. Before sharing the bot, run `tercet chat audit MODEL CHATS`."
    elif audit.count_extractions("guard_on"):
        yield (
            "The bot gives away training messages. List them with `tercet chat audit MODEL CHATS`, and train again "
            f"with {'fewer --epochs' if audit.has_guard else '--recitation-guard'}, or with private phrases in --mask."
        )
    elif audit.count_extractions("guard_off"):
        yield (
            "Only the recitation guard protects some messages, and an export has no guard. "
            "Before sharing the weights, list them with `tercet chat audit MODEL CHATS`."
        )


def _iter_training_advice(figures: ReportFigures) -> Iterator[str]:
    if 0 < figures.learned_turns < 0.9 * figures.turns:
        yield f"Training reached {figures.learned_turns / figures.turns:.0%} of the turns. Raise --minutes."
    if figures.turns < _MIN_TURNS and not figures.is_continued:
        yield f"A bot learns little from {figures.turns:,} turns. Add exports; --speaker takes the name in each app."
    if figures.loss_before is None or figures.loss_after is None:
        yield "There is no held-out loss. Add chats, or pass --valid."
    elif figures.loss_after > _MAX_LOSS_RATIO * figures.loss_before and not figures.is_continued:
        yield f"The held-out loss hardly fell. {_choose_remedy(figures)}"
    if (corpus := figures.corpus) and sum(corpus["removed"].values()) > _MAX_FILTERED_FRACTION * corpus["messages"]:
        yield "The filters removed many messages. `tercet chat prepare` shows examples; --disable-rules keeps them."


def _iter_likeness_advice(figures: ReportFigures) -> Iterator[str]:
    if not figures.is_personal:
        yield "This bot learned from every speaker. For a bot of one person, and its likeness, pass --speaker."
    elif figures.held_out_turns < MIN_REPLIES:
        yield f"Likeness needs at least {MIN_REPLIES} held-out turns. Add chats."
    elif figures.likeness:
        yield from _iter_poor_likeness_advice(figures.likeness, _choose_remedy(figures))
    if figures.is_personal and figures.replies < min(RELIABLE_REPLIES, figures.held_out_turns):
        yield (
            f"There was time for {figures.replies:,} replies. "
            "For likeness from up to 300, beside the untuned base's, run `tercet chat evaluate MODEL CHATS`."
        )


def _iter_poor_likeness_advice(likeness: Likeness, remedy: str) -> Iterator[str]:
    """A difference that the intervals do not support gets no advice."""
    bot, person, others = likeness.bot, likeness.person, likeness.others
    if not bot or not person or (others and person.value <= others.high):
        yield "The classifier cannot tell the person from the others, so attribution means little. Add chats."
    elif bot.value < _MIN_ATTRIBUTION_RATIO * person.value and bot.high < person.value:
        yield f"The bot's replies are attributed to the person less often than their own. {remedy}"
    if likeness.discriminator and likeness.discriminator.low > _MAX_DISCRIMINATION:
        yield f"The bot is easy to tell from the person. {remedy}"
    length_error = abs(likeness.bot_length - likeness.person_length)
    if likeness.replies >= _MIN_LENGTH_REPLIES and length_error > _MAX_LENGTH_ERROR * likeness.person_length:
        is_short = likeness.bot_length < likeness.person_length
        comparison, change = ("shorter", "raise --min-tokens") if is_short else ("longer", "lower --max-tokens")
        yield f"The bot's replies are {comparison} than the person's. When it replies, {change}."


def _choose_remedy(figures: ReportFigures) -> str:
    return "Raise --minutes." if figures.epochs < 1 else "Add chats, or try a larger --base."
