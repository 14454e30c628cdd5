"""Whether an English story keeps its characters: rules over names and pronouns, which use no model.

People's own stories also break these rules at times, so report their rate beside a model's.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

_WORD = re.compile(r"[A-Za-z]+")
_QUOTATION = re.compile(r'["“][^"”]*["”]')
_PRONOUNS = dict.fromkeys(("he", "him", "his", "himself"), "male") | dict.fromkeys(
    ("she", "her", "hers", "herself"), "female"
)
_FIRST_PERSON = frozenset(("i", "me", "my", "we", "us", "our"))
_NOUNS = {
    "male": "man boy guy dad father son brother husband boyfriend uncle grandpa grandfather nephew king waiter mr",
    "female": "woman girl lady mom mother daughter sister wife girlfriend aunt grandma grandmother niece waitress mrs",
    "any": "friend teacher doctor boss manager neighbor neighbour cousin child kid baby student officer coach owner "
    "roommate coworker customer person someone stranger driver dentist nurse vet cashier dog cat puppy kitten",
}
_NOUN_GENDERS = {noun: gender for gender, nouns in _NOUNS.items() for noun in nouns.split()}
_MIN_STORY_COUNT, _MIN_GENDER_FRACTION, _MAX_LOWER_CASE_FRACTION = 3, 0.85, 0.1


def fit_name_genders(stories: Iterable[Sequence[str]]) -> dict[str, str]:
    """Return "male", "female" or "any" for each name: a word that starts stories, and is rarely in lower case.

    Its gender is that of the first pronoun in those stories, if they agree.
    """
    pronoun_counts: dict[str, Counter[str]] = defaultdict(Counter)
    word_counts: Counter[str] = Counter()
    for story in stories:
        words = _WORD.findall(" ".join(story))
        word_counts.update(words)
        if gender := next((_PRONOUNS[word.lower()] for word in words if word.lower() in _PRONOUNS), None):
            pronoun_counts[words[0]][gender] += 1
    genders = {}
    for name, counts in pronoun_counts.items():
        is_name = len(name) > 1 and word_counts[name.lower()] <= _MAX_LOWER_CASE_FRACTION * word_counts[name]
        if is_name and counts.total() >= _MIN_STORY_COUNT:
            [(gender, count)] = counts.most_common(1)
            genders[name] = gender if count >= _MIN_GENDER_FRACTION * counts.total() else "any"
    return genders


def find_inconsistency(opening: str, sentences: Sequence[str], name_genders: Mapping[str, str]) -> str | None:
    """Return the first word of `sentences` that refers to no earlier character, or None. Quotations are ignored.

    That is a pronoun without an antecedent of its gender, a name that starts a sentence without having been
    mentioned, or a first-person pronoun after an opening that has none.
    """
    genders: set[str] = set()
    names: set[str] = set()
    has_narrator = False
    for sentence_index, sentence in enumerate([opening, *sentences]):
        for word_index, word in enumerate(_WORD.findall(_QUOTATION.sub("", sentence))):
            lower = word.lower()
            is_unresolved = (
                (lower in _PRONOUNS and not genders & {_PRONOUNS[lower], "any"})
                or (word in name_genders and word_index == 0 and word not in names)
                or (lower in _FIRST_PERSON and not has_narrator)
            )
            if is_unresolved and sentence_index:
                return word
            is_unknown_name = sentence_index == word_index == 0 and lower not in ("i", "my", "we", "our", "the", "a")
            gender = name_genders.get(word) or _PRONOUNS.get(lower) or _NOUN_GENDERS.get(lower)
            genders.add(gender or ("any" if is_unknown_name else ""))
            names.add(word)
            has_narrator |= lower in _FIRST_PERSON
    return None
