"""Labels, which replace the speakers' display names in dialogues, and the matching of `--speaker` against either.

A name that masking leaves unchanged is its own label. Any other becomes a given name or a placeholder, and a tag:
`Wren~5c1e`, `<phone>~09ab`. The tag is a hash of the name, too short to determine it, and equal in every export.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from tercet.corpus.dialogues import Dialogue
from tercet.privacy.detectors.phrases import list_name_variants
from tercet.privacy.masking import Masker
from tercet.privacy.placeholders import PLACEHOLDER_BY_RULE, PLACEHOLDER_PATTERN

# An app shows an unsaved contact as a phone number or an e-mail address.
CONTACT_ADDRESS = re.compile(r"\w@\w|\d\W{0,3}\d\W{0,3}\d")
_PHONE_NUMBER = re.compile(r"\W*(?:\d\W*){7,15}")  # also in a national format, which in a text needs context
_LABEL = re.compile(r"(\S+)~([0-9a-f]{4,})")
_TAG_LENGTH = 4
_MAX_CACHED_NAMES = 100_000
_ROLES = frozenset({"user", "assistant", "human", "gpt", "bot", "model", "question", "answer"})


def is_person(speaker: str | None) -> bool:
    """Return whether `speaker` is known, and is not a role in a conversation with an assistant."""
    return bool(speaker and speaker.lower() not in _ROLES)


def _fold_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def _hash_name(name: str) -> str:
    return hashlib.sha256(_fold_name(name).encode(errors="replace")).hexdigest()


def _find_given_name(name: str) -> str | None:
    """Return the given name in a full `name`, or None if it cannot be separated from the surname."""
    words = next(iter(list_name_variants(name)), "").split()
    if len(words) < 2:
        return None
    is_surname_first = words[0] >= "가" or re.match(rf"\W*{re.escape(words[0])},", name)
    return words[1] if is_surname_first else words[0]


def get_short_name(speaker: str) -> str:
    """Return a given name, a handle or a pseudonym such as `contact-09ab`, for a label or for a display name."""
    if label := _LABEL.fullmatch(speaker):
        return f"contact-{label[2]}" if PLACEHOLDER_PATTERN.fullmatch(label[1]) else label[1]
    if _PHONE_NUMBER.fullmatch(speaker) or re.search(r"\w@\w", speaker):
        return f"contact-{_hash_name(speaker)[:_TAG_LENGTH]}"
    return _find_given_name(speaker) or speaker


def mask_names(names: Sequence[str], masker: Masker) -> list[str]:
    """Mask display names as texts, but also a bare phone number."""
    masks_phones = masker.has_rule("phone")
    return [
        PLACEHOLDER_BY_RULE["phone"] if masks_phones and _PHONE_NUMBER.fullmatch(name) else masked_name
        for name, masked_name in zip(names, masker.mask_texts(names), strict=True)
    ]


class SpeakerLabeler:
    """Replaces the `speakers` of dialogues with labels. Different speakers get different labels."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._labels: dict[str, str] = {}  # by name
        self._hashes: dict[str, str] = {}  # by label

    def label_dialogues(self, dialogues: Sequence[Dialogue]) -> None:
        if len(self._labels) > _MAX_CACHED_NAMES:
            self._labels.clear()
        speakers = dict.fromkeys(name for dialogue in dialogues for name in dialogue.speakers or ())
        names = [name for name in speakers if name not in self._labels]
        self._labels.update(zip(names, map(self._create_label, names, mask_names(names, self._masker)), strict=True))
        for dialogue in dialogues:
            dialogue.speakers = dialogue.speakers and [self._labels[name] for name in dialogue.speakers]

    def _create_label(self, name: str, masked_name: str) -> str:
        if label_match := _LABEL.fullmatch(name):  # from a prepared file; a new `--mask` term may still apply
            return f"{self._masker.mask_text(label_match[1])}~{label_match[2]}"
        given_name = _find_given_name(name) if self._masker.has_rule("name") else None
        if masked_name == name and not given_name:
            return name
        placeholders = [p for p in PLACEHOLDER_PATTERN.findall(masked_name) if p != PLACEHOLDER_BY_RULE["name"]]
        prefix = placeholders[0] if placeholders else self._masker.mask_text(given_name or PLACEHOLDER_BY_RULE["name"])
        name_hash = _hash_name(name)
        labels = (f"{prefix}~{name_hash[:length]}" for length in range(_TAG_LENGTH, len(name_hash) + 1))
        return next(label for label in labels if self._hashes.setdefault(label, name_hash) == name_hash)


def _is_label_of(label: str, name: str) -> bool:
    match = _LABEL.fullmatch(label)
    if not (match and _hash_name(name).startswith(match[2])):
        return False
    return bool(PLACEHOLDER_PATTERN.fullmatch(match[1])) or match[1] in _fold_name(name)


class SpeakerSelection:
    """The `--speaker` values, as display names or labels, in any case. Without any, every speaker is selected."""

    def __init__(self, names: Sequence[str]) -> None:
        self._folded_names = {name: _fold_name(name) for name in names}
        self.unmatched_names = list(self._folded_names)  # that no argument of `select_speakers` has matched yet

    def is_satisfied(self, requires_all: bool) -> bool:
        """Return whether all names have matched, or without `requires_all`, at least one."""
        return not self.unmatched_names or (not requires_all and len(self.unmatched_names) < len(self._folded_names))

    def select_speakers[Speaker: str | None](self, speakers: Iterable[Speaker]) -> set[Speaker]:
        """Return the selected ones among `speakers`, which are display names or labels."""
        if not self._folded_names:
            return set(speakers)
        selected = set()
        for speaker in set(speakers):
            key = _fold_name(str(speaker or ""))
            for name, folded in self._folded_names.items():
                if key == folded or _is_label_of(key, folded) or _is_label_of(folded, key):
                    selected.add(speaker)
                    self.unmatched_names = [other for other in self.unmatched_names if other != name]
        return selected
