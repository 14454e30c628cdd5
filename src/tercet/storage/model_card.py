"""The model card of a directory. It holds counts and hub names, but no path, sender name or training text."""

import json
from collections.abc import Iterator
from pathlib import Path

from tercet.storage.hub import is_downloaded
from tercet.storage.manifest import (
    CARD_FILE,
    IGNORE_FILE,
    MANIFEST_FILE,
    MEMORY_DIRECTORY,
    PRIVATE_FILE,
    REPORT_FILE,
    Manifest,
)

_CARD = """\
---
library_name: tercet
tags: [tercet, {kind}]
{base_field}---

# Tercet {kind} model

{description}

{usage}

## What this directory reveals

{disclosures}

`hf upload OWNER/NAME DIRECTORY --private` publishes it to you alone. Upload only this directory: the checkpoints of an
interrupted run lie beside it, in `DIRECTORY.checkpoint`, and can hold the training text.
"""
_USAGE = """\
```python
import tercet

model = tercet.load("OWNER/NAME")  # its name on the model hub, or the path of this directory
```"""
_GUIDE_USAGE = "Pass this directory as `--guide` to the thinking model that it was trained for."
_DISCLOSURE_BY_PATH = {
    MEMORY_DIRECTORY: f"**`{MEMORY_DIRECTORY}/` holds the training chats as readable text.** "
    f"`{IGNORE_FILE}` keeps it out of an upload, but not out of a copy. The bot also replies without it.",
    "words.json": "`words.json` lists the words of the training text, names included.",
    "vocabulary.json": "`vocabulary.json` lists the words of the training text, names included.",
    "recitation.safetensors": "`recitation.safetensors`, the recitation guard, holds hashes of the training messages, "
    "which can confirm a guessed sentence. Anyone who has the weights can turn the guard off.",
    "style.safetensors": "`style.safetensors` holds the length and punctuation of the person's replies, and short "
    "hashes of their addressees' names.",
}
# The hub applies only the root's ignore file, so the last pattern also matches in a nested space or guide.
_IGNORE_PATTERNS = f"/{REPORT_FILE}*\n/{MEMORY_DIRECTORY}/\n{PRIVATE_FILE}*\n"
_BASE_SETTINGS = ("base", "encoder", "decoder")


def write_model_card(directory: Path, manifest: Manifest) -> None:
    """Exclude the private files in `directory` from uploads, and describe its files unless it has a card already."""
    (directory / IGNORE_FILE).write_text(_IGNORE_PATTERNS)
    if (directory / CARD_FILE).exists():
        return
    names = (manifest.settings.get(setting) for setting in _BASE_SETTINGS)
    bases = [name for name in names if isinstance(name, str) and is_downloaded(name)]
    counts = [f"{name.replace('_', ' ')}: {count:,}" for name, count in manifest.data.items() if type(count) is int]
    description = f"Trained with Tercet ({'; '.join(counts)})." if counts else "Saved by Tercet."
    if bases:
        description += f" It derives from {' and '.join(f'`{name}`' for name in bases)}, whose licence applies."
    card = _CARD.format(
        kind=manifest.display_kind,
        base_field=f"base_model: {json.dumps(bases)}\n" if bases else "",
        description=description,
        usage=_GUIDE_USAGE if manifest.kind == "guide" else _USAGE,
        disclosures="\n".join(f"- {disclosure}" for disclosure in _iter_disclosures(directory, manifest)),
    )
    (directory / CARD_FILE).write_text(card, "utf-8")


def _iter_disclosures(directory: Path, manifest: Manifest) -> Iterator[str]:
    yield from (disclosure for path, disclosure in _DISCLOSURE_BY_PATH.items() if (directory / path).exists())
    if manifest.kind not in ("words", "documents"):
        yield "Weights can reproduce their training text, and a newly trained tokenizer lists its frequent strings."
    if manifest.kind == "chat":
        yield f"`{REPORT_FILE}` quotes the chats. `{IGNORE_FILE}` keeps it out of an upload, but not out of a copy."
    yield (
        f"`{MANIFEST_FILE}` records the options of the training. Any path or sender's name among them is in "
        f"`{PRIVATE_FILE}` instead, which an upload omits."
    )
