"""Explains why a file is not text in the requested encoding."""

import codecs
import re

_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0e-\x1a\x1c-\x1f]")
_MAX_CONTROL_FRACTION = 0.01  # of the bytes of a text file; a tenth of random bytes are control characters


def describe_decoding_error(prefix: bytes, encoding: str, has_nul: bool) -> str:
    """Return the cause and remedy for a file that starts with `prefix`. `has_nul` is whether a NUL was decoded."""
    wide_codec = _detect_wide_codec(prefix)
    if wide_codec and not codecs.lookup(encoding).name.startswith(wide_codec):
        return f"this is not {encoding} text. It appears to be {wide_codec}: pass --encoding {wide_codec}."
    if is_binary_data(prefix):
        return "this is a binary file, not text. Pass a text file, or convert this one to text."
    if has_nul:
        return "this line has a NUL character, so the file is corrupt or not text. Remove it, or copy the file again."
    return (
        f"this is not {encoding} text. If it has another encoding, pass that with --encoding "
        "(cp949, cp1252 and utf-16 are common)."
    )


def is_binary_data(prefix: bytes) -> bool:
    """Return whether a file that starts with `prefix` is text in no encoding."""
    if _detect_wide_codec(prefix):
        return False
    control_count = len(_CONTROL_CHARACTER.findall(prefix.decode("latin-1")))
    return prefix.startswith(b"%PDF-") or control_count > max(1, _MAX_CONTROL_FRACTION * len(prefix))


def _detect_wide_codec(prefix: bytes) -> str | None:
    """Return the variant of UTF-16 or UTF-32 in which `prefix` is text. Such text has NUL bytes, like a binary file."""
    for codec in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        try:
            text = codecs.getincrementaldecoder(codec)().decode(prefix)
        except UnicodeError:
            continue
        if text.startswith("\ufeff") and "\0" not in text[:2]:
            return codec[:-3]
        if text and not _CONTROL_CHARACTER.search(text) and (text.isascii() or " " in text or "\n" in text):
            return codec
    return None
