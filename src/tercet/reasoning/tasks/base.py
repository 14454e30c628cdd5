"""The interface of a task, and the parsing that the verifiers share."""

import random
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

type Size = tuple[int, ...]

DEFAULT_WORDING = "default"
_FIRST_NAMES = """Alice Amy Anna Beth Carla Chloe Clara Cora Daisy Diana Donna Edith Elena Ella Emily Emma Erin Eva
Fiona Freya Gina Greta Hannah Helen Iris Irene Isla Jane Julia Karen Kate Laura Leah Lena Linda Lisa Lucy Maria Maya
Mia Nina Nora Olga Paula Rita Sara Tina Vera Wendy Zoe Aaron Adam Alan Andy Ben Boris Brian Bruno Carl Colin Dan David
Derek Eric Ethan Felix Fred Gary Gavin Greg Hugo Ian Ivan Jacob Jason Joel Kevin Kyle Leo Liam Luke Marco Neil Nigel
Noah Omar Oscar Pablo Pete Ralph Roger Sam Sean Simon Steve Theo Tim Tom Victor Zack"""
PEOPLE = _FIRST_NAMES.split()
_SENTENCE_END = re.compile(r" ?[.?](?: |\Z)")


class Instance(NamedTuple):
    prompt: list[str]  # sentences
    response: list[str]  # the sentences of one valid solution
    canonical_form: str  # independent of the order and the wording of `prompt`


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str  # stored in each record, to select the verifier
    # Returns the fields of an `Instance`. The last argument is one of `wordings`.
    generate_instance: Callable[[Size, random.Random, str], tuple[list[str], list[str], str]]
    # Takes the texts of a prompt and an answer. Raises `ValueError` if the prompt is not of this task.
    verify_answer: Callable[[str, str], bool]
    is_valid_size: Callable[[Size], bool] = lambda size: min(size) >= 1
    size_description: str = "positive"  # of the valid sizes, for error messages
    default_size: str  # for training, in the syntax of `--size`
    default_count: int = 200_000
    wordings: tuple[str, ...] = (DEFAULT_WORDING,)


def normalize_sentences(text: str) -> list[str]:
    """Return the sentences of `text`, case-folded, with single spaces and without their final punctuation."""
    sentences = _SENTENCE_END.split(" ".join(unicodedata.normalize("NFC", text).casefold().split()))
    return sentences if sentences[-1] else sentences[:-1]
