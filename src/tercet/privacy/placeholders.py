"""The names of the masking rules, and the placeholders that they write."""

import re
from collections import Counter

PLACEHOLDER_BY_RULE = {
    "term": "<private>",
    "token": "<token>",
    "email": "<email>",
    "resident-number": "<resident-number>",
    "card": "<card>",
    "account": "<account>",
    "id": "<id>",
    "address": "<address>",
    "phone": "<phone>",
    "code": "<code>",
    "password": "<password>",
    "name": "<name>",
}
PLACEHOLDERS = tuple(PLACEHOLDER_BY_RULE.values())
PLACEHOLDER_PATTERN = re.compile(f"({'|'.join(PLACEHOLDERS)})")
_RULE_BY_PLACEHOLDER = {placeholder: rule for rule, placeholder in PLACEHOLDER_BY_RULE.items()}


def has_placeholder(text: str) -> bool:
    return "<" in text and any(placeholder in text for placeholder in PLACEHOLDERS)


def count_placeholders(text: str) -> Counter[str]:
    """Return the number of placeholders in `text`, by rule."""
    return Counter(map(_RULE_BY_PLACEHOLDER.__getitem__, PLACEHOLDER_PATTERN.findall(text)))
