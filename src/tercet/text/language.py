"""Identification of a short text's language by its function words."""

import re
from collections import Counter

_FUNCTION_WORDS = {
    "en": "the and you your is are was that this with what not have it it's i'm a an of to in my he she they be so i",
    "da": "og er jeg ikke det på til har af med der så vi hvad meget nu",
    "de": "und ist der die das nicht ich wir ein eine mit auf für auch zu sehr aber den dem sind bitte du bin",
    "es": "el la los las es que y un una por con para está pero muy del mi en de",
    "fr": "le la les est et je tu un une pas que des du dans pour avec en de suis j'ai c'est",
    "id": "yang dan tidak ini itu saya aku dengan untuk sudah ada di ke dari",
    "it": "il che è di non per con una sono ho gli della le mi",
    "nl": "het een niet ik je van dat op zijn maar voor en de",
    "no": "og er jeg ikke det på til har av med som vi hva veldig nå",
    "pl": "nie się jest że na ale jak czy już tak",
    "pt": "o os não é que um uma com para está do da em eu você de",
    "ro": "și şi să nu este ești că pe cu mai ce faci te",
    "ru": "и в не на что я с это как он мы но по",
    "sv": "och är jag inte det på att har en ett med som vi när nu den för",
    "sw": "na ya wa ni kwa za hii yeye mtoto",
    "tl": "ang ng mga sa ako ko na po siya naman",
    "tr": "ve bir bu için ama çok ben değil ile",
    "vi": "không tôi là và của bạn rất được anh em",
}
_WORD_SETS = {language: set(words.split()) for language, words in _FUNCTION_WORDS.items()}
_WORD = re.compile(r"[^\W\d_]+(?:'[^\W\d_]+)?")
_MAX_CHARACTERS = 400


def detect_language(text: str) -> str:
    """Return the code of the language with the most function words in the start of `text`. A tie goes to English."""
    words = set(_WORD.findall(text[:_MAX_CHARACTERS].lower().replace("’", "'")))
    [(language, _)] = Counter({code: len(words & known) for code, known in _WORD_SETS.items()}).most_common(1)
    return language
