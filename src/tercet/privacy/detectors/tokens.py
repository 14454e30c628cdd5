"""API tokens and keys: known prefixes, JWTs, private keys, credentials in URLs, and other high-entropy strings."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from tercet.privacy.detectors.numbers import list_nearby_labels
from tercet.privacy.normalization import NormalizedText, Span
from tercet.privacy.prefilter import Prefilter

_KNOWN_PREFIX = (
    r"(?:sk-|[spr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|hf_|npm_|pypi-|shp[a-z]{2}_"
    r"|do[opr]_v1_|gsk_|xai-|r8_|ntn_|secret_|lin_api_|dapi|sq0[a-z]{3}-|SG\.|ya29\.|AIza|GOCSPX-|A[KS]IA|eyJ"
    r"|[0-9]{8,10}:AA)(?=.*[0-9A-Z])[\w.+/=-]{10}"
)
_STRING = r"(?<![A-Za-z0-9_])[A-Za-z0-9_](?:[A-Za-z0-9_.+/=~-]|(?<=[0-9]{8}):){10,}(?<![./-])"
_URL = r"(?:://|www\.)[!-~]+"
_URL_CREDENTIALS = r"://((?:[^\s/:@]{0,100}:[^\s/]{1,200}|[^\s/:@]{16,200}))@(?=[a-z0-9[])"
_URL_SECRET = (
    r"[?&#][a-z_-]{0,20}(?:token|key|secret|passw(?:or)?d|pwd|pass|auth|sig|signature|code)=([^\s&#가-힣]{4,})"
    r"|(?:hooks\.slack\.com/services|/api/webhooks|api\.telegram\.org)/([!-~]{12,})"
)
_PRIVATE_KEY = r"-----begin [a-z ]{0,20}private key-----[\sa-z0-9+/=:,]*(?:-----end [a-z ]{0,20}private key-----)?"
_PRODUCT_KEY = r"(?:[a-z0-9]{4,6}-){2,}[a-z0-9]{4,12}"
_TRIGGER_WORDS = "sk ghp hf xoxb xoxp glpat npm whsec token apikey secret pwd password"
_MIN_UNLABELLED_LENGTH = 20


def select_texts(prefilter: Prefilter) -> np.ndarray:
    has_credentials = prefilter.batch.has_symbol("@") & prefilter.batch.has_symbol("/")
    has_mixed_string = prefilter.has_pattern(
        r"[0-9](?:(?<=[!-~]{9})|[!-~]{7}|(?<=[!-~]{4})[!-~]{3})", prefilter.has_digits(1)
    )
    has_letter_string = prefilter.has_pattern("[A-Z][A-Za-z]{14}", prefilter.batch.token_counts <= 20)
    return has_credentials | has_mixed_string | has_letter_string | prefilter.has_words(_TRIGGER_WORDS)


def iter_spans(text: NormalizedText) -> Iterator[Span]:
    for pattern, marker in ((_URL_CREDENTIALS, "://"), (_URL_SECRET, "/"), (_PRIVATE_KEY, "-----")):
        if marker in text.lower:
            yield from (match.span(match.lastindex or 0) for match in text.iter_matches(pattern))
    has_url = "://" in text.cased or "www." in text.cased
    for match in re.finditer(_STRING, re.sub(_URL, _blank_match, text.cased) if has_url else text.cased):
        assignment = re.match(r"[A-Za-z_.-]{2,40}=(?=[^=])", match[0])
        span = match.start() + (assignment.end() if assignment else 0), match.end()
        if _is_token(text, span):
            yield span


def _blank_match(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _is_token(text: NormalizedText, span: Span) -> bool:
    value = text.cased[span[0] : span[1]]
    if re.match(_KNOWN_PREFIX, value):
        return True
    if len(value) < 10 or not re.search("[A-Za-z]", value) or re.fullmatch(r"[A-Z]?[a-z./_-]+", value):
        return False
    if text.lower[span[1] : span[1] + 1] == "@" or re.search(r"\.[a-z]{2,4}(?:/|$)", value):
        return False  # an e-mail address, a host or a file name
    classes = ("0" if c.isdecimal() else "a" if c.islower() else "A" for c in value if c.isalnum())
    run_count = len(re.findall("0+|Aa{2,}|a+|A+", "".join(classes)))  # a capitalized word is one run
    if len(value) >= _MIN_UNLABELLED_LENGTH and run_count >= max(7, len(value) / 4):
        return max(map(len, re.split("[./_-]", value))) >= 12 and len(set(itertools.islice(value, 64))) >= 10
    labels = list_nearby_labels(text, span, "token") if re.search("[0-9]", value) else []
    is_distinctive = len(value) >= 16 or run_count >= 4 or re.fullmatch(_PRODUCT_KEY, value.lower())
    return any(is_distinctive or not label.is_weak for label, _ in labels)
