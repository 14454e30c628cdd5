"""Generate the word lists of this directory: `pip install faker mimesis`, then run this file."""

import importlib
import importlib.resources
import json
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

_FAKER_LOCALES = (
    "en en_US en_GB en_IE en_IN en_NZ en_NG en_PK es_ES es_MX de_DE fr_FR it_IT pt_BR nl_NL pl_PL ja_JP zh_CN"
)
_MIN_WORD_COUNT, _MIN_NAME_COUNT = 2, 4
_LINE_WIDTH = 1000


def read_names(locales: str, faker_attribute: str, mimesis_key: str) -> set[str]:
    """Return the names of Faker's `locales`, and of the Mimesis locale for the first one's language."""
    names: set[str] = set()
    for locale in locales.split():
        provider = importlib.import_module(f"faker.providers.person.{locale}").Provider
        romanized_names = getattr(provider, faker_attribute.replace("_", "_romanized_"), ())
        names.update(romanized_names if locale in ("ja_JP", "zh_CN") else getattr(provider, faker_attribute, ()))
    path = importlib.resources.files("mimesis") / "datasets" / locales[:2] / "person.json"
    entries = json.loads(path.read_text("utf-8"))[mimesis_key]
    names.update([name for group in entries.values() for name in group] if isinstance(entries, dict) else entries)
    return names


def fold_latin_names(names: Iterable[str]) -> list[str]:
    """Return each name in lower case, with and without accents."""
    spellings = {name.lower() for name in names}
    spellings |= {re.sub("[\u0300-\u036f']", "", unicodedata.normalize("NFD", name)) for name in spellings}
    return sorted(name for name in spellings if re.fullmatch("[a-zß-ɏ']{2,}", name))


def count_english_words() -> Counter[str]:
    """Count the words of the Chit-Chat dataset that do not start a sentence, in their original case."""
    dataset = importlib.import_module("chitchat_dataset").Dataset()
    counts = Counter[str]()
    for conversation in dataset.values():
        for turn in conversation["messages"]:
            for message in turn:
                counts.update(re.findall(r"(?<=[a-z,] )[A-Za-z]+(?:'[a-z]+)?\b", message["text"].replace("’", "'")))
    return counts


def rank_english_words(counts: Counter[str], names: set[str]) -> list[str]:
    """Return the words that are usually in lower case, most frequent first."""
    return [
        word
        for word, count in counts.most_common()
        if word.islower() and count >= max(_MIN_WORD_COUNT, 0.6 * counts[word.capitalize()])
        # People also type names in lower case, so a name needs more evidence.
        if word not in names or count >= max(_MIN_NAME_COUNT, 1.5 * counts[word.capitalize()])
    ]


def write_wordlists(output_directory: Path) -> None:
    wordlists = {
        "given-names-en": fold_latin_names(read_names(_FAKER_LOCALES, "first_names", "names")),
        "surnames-en": fold_latin_names(read_names(_FAKER_LOCALES, "last_names", "surnames")),
        "given-names-ko": sorted(name for name in read_names("ko_KR", "first_names", "names") if len(name) == 2),
    }
    counts, names = count_english_words(), {*wordlists["given-names-en"], *wordlists["surnames-en"]}
    wordlists["words-en"] = rank_english_words(counts, names)
    frequent_words = {word.lower() for word, count in counts.items() if count >= _MIN_NAME_COUNT}
    wordlists["proper-nouns-en"] = sorted(frequent_words - names - set(wordlists["words-en"]))
    for name, words in wordlists.items():
        (output_directory / f"{name}.txt").write_text(textwrap.fill(" ".join(words), _LINE_WIDTH) + "\n", "utf-8")


if __name__ == "__main__":
    write_wordlists(Path(__file__).parent)
