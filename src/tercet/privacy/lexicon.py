"""The bundled lists of names and of English words, each loaded on first use."""

import functools
from pathlib import Path

_WORDLIST_DIRECTORY = Path(__file__).with_name("wordlists")
_UNKNOWN_RANK = 1_000_000
_FUNCTION_WORDS = (
    "a an the i me my you your u ur he him his she her it its we us our they them their this that these those is are "
    "am was were be been do does did has have had will would can could should may might must not no and or but if so "
    "as at by for from in into of off on onto out to up with down over than then there here when where what which who "
    "why how all any some just also too very about after before because until till near next per via like im ive id "
    "dont cant wont didnt doesnt isnt thats whats ok okay yes yeah yep yup nope nah lol lmao haha btw pls plz please "
    "thanks thx ty now again still yet tho though i'm i'll i've i'd it's that's don't can't won't you're what's"
)
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())


@functools.cache
def read_wordlist(name: str) -> str:
    """Return the whitespace-separated entries of the list `name`."""
    return (_WORDLIST_DIRECTORY / f"{name}.txt").read_text("utf-8")


@functools.cache
def load_wordlist(name: str) -> dict[str, int]:
    """Return the index of each entry of the list `name`."""
    words = read_wordlist(name).split()
    return dict(zip(words, range(len(words)), strict=True))


def get_word_rank(word: str) -> int:
    """Return the frequency rank of the lower-case `word` in English chat. A function word has rank 0."""
    return 0 if word in FUNCTION_WORDS else load_wordlist("words-en").get(word, _UNKNOWN_RANK)


def is_english_word(word: str) -> bool:
    return get_word_rank(word) < _UNKNOWN_RANK
