"""Common Korean particles, and the Kiwi morphological analyzer, which is loaded on first use."""

import functools
from typing import Any

from tercet.errors import report_missing_dependency

KOREAN_PARTICLES = (  # the longest first
    *("에서부터", "에게서", "한테서", "입니다", "으로", "에서", "에게", "한테", "까지", "부터", "보다", "처럼", "이다"),
    *"은는이가을를와과의도만에로다",
)


@functools.cache
def load_kiwi() -> Any:
    with report_missing_dependency():
        from kiwipiepy import Kiwi

    return Kiwi(num_workers=-1)
