"""The report as a self-contained HTML page. Its exchanges are masked by every rule, whatever the training used."""

from collections.abc import Sequence

from tercet.chat.report.figures import ReportFigures
from tercet.chat.report.turns import Turn
from tercet.corpus import chat_page
from tercet.privacy.masking import Masker

_HISTORY_TURNS = 2  # that are shown
_STYLE = """
th { width: 17rem; font-weight: 500; white-space: pre-wrap; } li { margin: .3rem 0; }
code { font-size: .9em; } .columns { border-top: 1px dashed var(--line); }
.columns .turn { align-items: flex-start; } .columns .bubble { max-width: 100%; }
@media (max-width: 36rem) { th { width: 45%; } }
"""


def render_report(figures: ReportFigures, exchanges: Sequence[tuple[Turn, str]], masker: Masker) -> str:
    """Return the page. Each of `exchanges` is a held-out turn and the bot's reply to its history."""
    sections = [
        chat_page.render_note("This page shows parts of the chats. No export includes it, and it may be deleted.")
    ]
    for title, rows in figures.list_sections().items():
        sections += [f"<h2>{title}</h2>", chat_page.render_table(rows)]
    sections += ["<h2>What to do next</h2>", "<ul>", *map(_render_advice, figures.advice), "</ul>"]
    sections.append("<h2>Held-out exchanges</h2>")
    if exchanges:
        sections.append(chat_page.render_note("A random sample of chats that the bot was not trained on, masked."))
    else:
        reason = "The training was too brief to sample replies." if figures.held_out_turns else "No chat was held out."
        sections.append(chat_page.render_note(reason))
    for turn, reply in sorted(exchanges, key=lambda exchange: exchange[0].date):
        sections.append(_render_exchange(turn, reply, masker))
    return chat_page.render_page("Training report", sections, _STYLE)


def _render_advice(advice: str) -> str:
    parts = map(chat_page.render_text, advice.split("`"))
    return "<li>" + "".join(f"<code>{part}</code>" if index % 2 else part for index, part in enumerate(parts)) + "</li>"


def _render_exchange(turn: Turn, reply: str, masker: Masker) -> str:
    # A bare value, such as a password, is recognized by the turns before it.
    [*history, real], [*_, generated] = masker.mask_dialogues([[*turn.history, text] for text in (turn.text, reply)])
    speakers = turn.dialogue.speakers if turn.speaker else None
    speakers = speakers or [str(index % 2) for index in range(turn.index + 1)]  # unnamed speakers alternate
    parts = [
        chat_page.render_turn(
            history[-distance],
            role="own" if speakers[turn.index - distance] == speakers[turn.index] else "other",
        )
        for distance in range(min(_HISTORY_TURNS, len(history)), 0, -1)
    ]
    replies = (
        chat_page.render_turn(real, "Person", turn.date, "own"),
        chat_page.render_turn(generated, "Bot", role="bot"),
    )
    return chat_page.render_chat([*parts, chat_page.render_columns(replies)])
