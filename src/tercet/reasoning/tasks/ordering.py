"""Ordering under constraints: exactly one order of the people satisfies all of the shuffled constraints."""

import itertools
import random
import re

from tercet.reasoning.tasks.base import PEOPLE, Instance, Size, Task, normalize_sentences

_MAX_PEOPLE = 30
_TEMPLATES = ("{earlier} arrives before {later}.", "{later} arrives after {earlier}.")
_QUESTION = "In what order do they arrive?"
_CONSTRAINT, _ARRIVAL = re.compile(r"(\w+) arrives (before|after) (\w+)"), re.compile(r"(\w+) arrives")


def generate_instance(size: Size, rng: random.Random, wording_name: str) -> Instance:
    """Constrain each adjacent pair, and some other pairs, so that a constraint need not name the next person."""
    order = rng.sample(PEOPLE, size[0])
    distant_pairs = [(earlier, later) for index, earlier in enumerate(order) for later in order[index + 2 :]]
    pairs = [*itertools.pairwise(order), *rng.sample(distant_pairs, size[0] // 2)]
    rng.shuffle(pairs)
    constraints = [rng.choice(_TEMPLATES).format(earlier=earlier, later=later) for earlier, later in pairs]
    return Instance([*constraints, _QUESTION], [f"{name} arrives." for name in order], " ".join(order))


def verify_answer(prompt: str, answer: str) -> bool:
    """Return whether `answer` names each person once, in an order that satisfies every constraint."""
    matches = list(map(_CONSTRAINT.fullmatch, normalize_sentences(prompt)))
    pairs = [(match[1], match[3]) if match[2] == "before" else (match[3], match[1]) for match in matches if match]
    if not pairs or len(pairs) != len(matches) - 1:
        raise ValueError("expected constraints and one question")
    order = [match[1] if (match := _ARRIVAL.fullmatch(text)) else "" for text in normalize_sentences(answer)]
    is_permutation = sorted(order) == sorted(set(itertools.chain.from_iterable(pairs)))
    return is_permutation and all(order.index(earlier) < order.index(later) for earlier, later in pairs)


TASK = Task(
    name="ordering",
    generate_instance=generate_instance,
    verify_answer=verify_answer,
    is_valid_size=lambda size: len(size) == 1 and 3 <= size[0] <= _MAX_PEOPLE,
    size_description=f"the number of people, from 3 to {_MAX_PEOPLE}",
    default_size="4-6",
    default_count=200_000,
)
