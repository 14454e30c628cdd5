"""Countdown: reach a target by arithmetic, using every number once. Intermediate results are non-negative integers.

The distribution is that of Stream of Search (Gandhi et al., 2024): a uniform target, then uniform numbers that are
resampled until there is a solution. The response is the first solution of a depth-first search.
"""

import random
import re

import numpy as np

from tercet.reasoning.tasks.base import Instance, Size, Task, normalize_sentences
from tercet.simd import kernel

_MIN_TARGET, _MAX_TARGET, _MAX_NUMBER, _MAX_SIZE = 10, 100, 99, 6
_OPERATORS = ("plus", "times", "minus", "divided by")  # in search order
_INVALID = -1
_NUMBER = r"(0|[1-9][0-9]{0,14})"
_PREMISE, _GOAL = re.compile(f"you have {_NUMBER}"), re.compile(f"make {_NUMBER}")
_STEP = re.compile(f"{_NUMBER} ({'|'.join(_OPERATORS)}) {_NUMBER} is {_NUMBER}")


@kernel
def _apply_operator(left: int, operator: int, right: int) -> int:
    """Return the result of `_OPERATORS[operator]`, which is negative if the operation is not allowed."""
    if operator == 0:
        return left + right
    if operator == 1:
        return left * right
    if operator == 2:
        return left - right
    return left // right if right != 0 and left % right == 0 else _INVALID


@kernel
def _search_solution(numbers: np.ndarray, target: int, moves: np.ndarray, steps: np.ndarray) -> bool:
    """Search from `numbers[0]`, and write each operation to `steps` as (left, operator, right, result).

    Row `depth` of `numbers` holds the numbers after that many operations, and of `moves` the last (i, j, operator).
    """
    size, depth = numbers.shape[1], 0
    moves[0, 0], moves[0, 1], moves[0, 2] = 0, 1, -1
    while depth >= 0:
        count, i, j, operator = size - depth, moves[depth, 0], moves[depth, 1], moves[depth, 2] + 1
        if operator == 4:
            j, operator = j + 1, 0
            if j == count:
                i, j = i + 1, i + 2
        if j >= count:
            depth -= 1
            continue
        moves[depth, 0], moves[depth, 1], moves[depth, 2] = i, j, operator
        left, right = numbers[depth, i], numbers[depth, j]
        if operator >= 2 and left < right:
            left, right = right, left
        if count == 2 and operator == 3 and left != right * target:  # avoids most divisions
            continue
        result = _apply_operator(left, operator, right)
        if result < 0 or (count == 2 and result != target):
            continue
        steps[depth, 0], steps[depth, 1], steps[depth, 2], steps[depth, 3] = left, operator, right, result
        if count == 2:
            return True
        depth, position = depth + 1, 0
        for index in range(count):
            if index != i and index != j:
                numbers[depth, position] = numbers[depth - 1, index]
                position += 1
        numbers[depth, position] = result
        moves[depth, 0], moves[depth, 1], moves[depth, 2] = 0, 1, -1
    return False


@kernel
def _sample_solvable(size: int, target: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    np.random.seed(seed)  # Numba's own generator, which NumPy does not share
    numbers = np.zeros((size, size), np.int64)
    moves, steps = np.zeros((size, 3), np.int64), np.zeros((size - 1, 4), np.int64)
    while True:
        for index in range(size):
            numbers[0, index] = np.random.randint(1, _MAX_NUMBER + 1)
        if _search_solution(numbers, target, moves, steps):
            return numbers[0], steps


def generate_instance(size: Size, rng: random.Random, wording_name: str) -> Instance:
    target = rng.randint(_MIN_TARGET, _MAX_TARGET)
    numbers, steps = (array.tolist() for array in _sample_solvable(size[0], target, rng.getrandbits(32)))
    return Instance(
        [*(f"You have {number}." for number in numbers), f"Make {target}."],
        [f"{left} {_OPERATORS[operator]} {right} is {result}." for left, operator, right, result in steps],
        f"{sorted(numbers)} {target}",
    )


def verify_answer(prompt: str, answer: str) -> bool:
    """Return whether each step is correct and consumes two available numbers, and only the target remains."""
    sentences = normalize_sentences(prompt)
    numbers = [int(match[1]) for match in map(_PREMISE.fullmatch, sentences) if match]
    targets = [int(match[1]) for match in map(_GOAL.fullmatch, sentences) if match]
    if len(targets) != 1 or len(numbers) != len(sentences) - 1:
        raise ValueError("expected numbers and one target")
    for match in map(_STEP.fullmatch, normalize_sentences(answer)):
        if match is None:
            return False
        left, right, result = map(int, match.group(1, 3, 4))
        for operand in (left, right):
            if operand not in numbers:
                return False
            numbers.remove(operand)
        if _apply_operator.py_func(left, _OPERATORS.index(match[2]), right) != result:  # Python's integers are exact
            return False
        numbers.append(result)
    return numbers == targets


TASK = Task(
    name="countdown",
    generate_instance=generate_instance,
    verify_answer=verify_answer,
    is_valid_size=lambda size: len(size) == 1 and 2 <= size[0] <= _MAX_SIZE,
    size_description=f"the count of numbers, from 2 to {_MAX_SIZE}",
    default_size="3",
    default_count=200_000,
)
