"""Parts of a self-contained, script-free HTML page that shows chats. Each function escapes its text arguments."""

from collections.abc import Iterable, Sequence
from html import escape

from tercet.privacy.placeholders import PLACEHOLDER_PATTERN

_MAX_TURN_CHARS = 2000
_CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_STYLE = """
:root { color-scheme: light dark; --page: #f6f6f4; --card: #fff; --text: #1d2025; --muted: #5f6672; --line: #dfe1e5;
  --other: #eceef1; --own: #d7e7ff; --bot: #dcf3df; --mask: #ffd968; }
@media (prefers-color-scheme: dark) { :root { --page: #15171b; --card: #1e2126; --text: #e7e9ec; --muted: #a0a7b3;
  --line: #343942; --other: #30353d; --own: #23436f; --bot: #235032; } }
* { box-sizing: border-box; }
body { max-width: 48rem; margin: 0 auto; padding: 1rem; background: var(--page); color: var(--text);
  font: 16px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { font-size: 1.5rem; } h2 { margin-top: 1.8rem; font-size: 1.15rem; }
table { width: 100%; border-collapse: collapse; }
th, td { padding: .3rem .8rem .3rem 0; border-bottom: 1px solid var(--line); text-align: left; vertical-align: top;
  overflow-wrap: break-word; }
mark { padding: 0 .2em; border-radius: .25em; background: var(--mask); color: #1d2025; }
.note, .caption { color: var(--muted); } .caption { font-size: .78rem; }
.chat { margin: 1rem 0; padding: .6rem .9rem; border: 1px solid var(--line); border-radius: .7rem;
  background: var(--card); }
.columns { display: grid; grid-auto-flow: column; grid-auto-columns: 1fr; gap: .8rem; }
.turn { display: flex; flex-direction: column; align-items: flex-start; gap: 2px; margin: .45rem 0; }
.bubble { max-width: 85%; padding: .3rem .7rem; border-radius: .9rem; background: var(--other); white-space: pre-wrap; }
.own, .bot { align-items: flex-end; } .own .bubble { background: var(--own); } .bot .bubble { background: var(--bot); }
"""


def render_page(title: str, sections: Iterable[str], style: str = "") -> str:
    """Return a complete document with the heading `title`. `sections` are HTML, and `style` is additional CSS."""
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_CONTENT_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title><style>{_STYLE}{style}</style></head>\n<body><h1>{escape(title)}</h1>\n"
        + "\n".join(sections)
        + "\n</body></html>\n"
    )


def render_text(text: str) -> str:
    """Escape `text`, and mark its placeholders."""
    parts = PLACEHOLDER_PATTERN.split(text)
    return "".join(f"<mark>{escape(part)}</mark>" if index % 2 else escape(part) for index, part in enumerate(parts))


def render_note(text: str) -> str:
    return f'<p class="note">{render_text(text)}</p>'


def render_table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> str:
    """Return a table in which the first cell of each row is its heading."""
    lines = ["".join(f"<th>{render_text(cell)}</th>" for cell in header)] if header else []
    for heading, *cells in rows:
        lines.append(f"<th>{render_text(heading)}</th>" + "".join(f"<td>{render_text(cell)}</td>" for cell in cells))
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def render_turn(text: str, speaker: str = "", date: str = "", role: str = "other") -> str:
    """Return a bubble for each line of `text`, which is truncated if long. `role` is "other", "own" or "bot"."""
    caption = " · ".join(filter(None, (speaker[:100], date[:16].replace("T", " "))))
    lines = (text[:_MAX_TURN_CHARS] + "…" * (len(text) > _MAX_TURN_CHARS)).split("\n")
    return (
        f'<div class="turn {escape(role)}">'
        + f'<div class="caption" dir="auto">{render_text(caption)}</div>' * bool(caption)
        + "".join(f'<div class="bubble" dir="auto">{render_text(line)}</div>' for line in lines if line.strip())
        + "</div>"
    )


def render_columns(parts: Iterable[str]) -> str:
    """Place the HTML `parts` side by side."""
    return f'<div class="columns">{"".join(parts)}</div>'


def render_chat(parts: Iterable[str]) -> str:
    """Return a panel with the HTML `parts`, such as turns."""
    return f'<section class="chat">{"".join(parts)}</section>'
