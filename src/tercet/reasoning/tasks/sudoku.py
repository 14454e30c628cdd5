"""Sudoku with exactly one solution. Each puzzle has a new random grid, whose clues are removed in random order."""

import random
import re

import numpy as np

from tercet.reasoning.tasks.base import Instance, Size, Task, normalize_sentences
from tercet.simd import kernel

_MIN_CLUES = 23  # random removal rarely reaches fewer
_ALL_DIGITS = 0b111111111  # a set of digits has bit `digit - 1` for each
_UNITS = np.array([(cell // 9, 9 + cell % 9, 18 + cell // 27 * 3 + cell % 9 // 3) for cell in range(81)])
_BIT_COUNTS = np.array([bits.bit_count() for bits in range(_ALL_DIGITS + 1)])
_SENTENCES = [
    {1 << digit: f"Row {cell // 9 + 1} column {cell % 9 + 1} is {digit + 1}." for digit in range(9)}
    for cell in range(81)
]
_CELL = re.compile(r"row ([1-9]) column ([1-9]) is ([1-9])")


@kernel
def _toggle_digit(used: np.ndarray, cell: int, bit: int) -> None:
    for unit in range(3):
        used[_UNITS[cell, unit]] ^= bit


@kernel
def _get_candidates(used: np.ndarray, cell: int) -> int:
    return _ALL_DIGITS & ~(used[_UNITS[cell, 0]] | used[_UNITS[cell, 1]] | used[_UNITS[cell, 2]])


@kernel
def _fill_cells(grid: np.ndarray, used: np.ndarray, cells: np.ndarray, first_candidates: int) -> bool:
    """Fill `cells` of `grid` by randomized backtracking, and return whether that is possible. Modifies every array.

    `used` holds the digits of each row, column and box. `cells[0]` is restricted to `first_candidates`.
    """
    untried, depth = np.empty(len(cells), np.int64), 0
    untried[0] = first_candidates
    while True:
        if untried[depth] == 0:
            depth -= 1
            if depth < 0:
                return False
            _toggle_digit(used, cells[depth], grid[cells[depth]])
            continue
        bits = untried[depth]
        if _BIT_COUNTS[bits] > 1:
            for _ in range(np.random.randint(_BIT_COUNTS[bits])):
                bits &= bits - 1
        bit = bits & -bits
        untried[depth] ^= bit
        grid[cells[depth]] = bit
        _toggle_digit(used, cells[depth], bit)
        depth += 1
        if depth == len(cells):
            return True
        best_index, best_count = depth, 10  # the cell with the fewest candidates is next
        for index in range(depth, len(cells)):
            count = _BIT_COUNTS[_get_candidates(used, cells[index])]
            if count < best_count:
                best_index, best_count = index, count
                if count <= 1:
                    break
        cells[depth], cells[best_index] = cells[best_index], cells[depth]
        untried[depth] = _get_candidates(used, cells[depth])


@kernel
def _sample_puzzle(clue_count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the solution and the puzzle, as one digit bit per cell, or 0 for an empty cell."""
    np.random.seed(seed)  # Numba's own generator, which NumPy does not share
    solution, scratch, empty_cells = np.zeros(81, np.int64), np.zeros(81, np.int64), np.zeros(81, np.int64)
    order = np.arange(81)
    while True:
        used, empty_count = np.zeros(27, np.int64), 0
        _fill_cells(solution, used, np.arange(81), _ALL_DIGITS)
        puzzle = solution.copy()
        for index in range(81):
            other_index = np.random.randint(index, 81)
            cell, order[other_index] = order[other_index], order[index]
            order[index] = cell
            _toggle_digit(used, cell, solution[cell])
            empty_cells[80 - empty_count] = cell
            # The solution was unique with this clue, so any other solution has another digit in this cell.
            alternatives = _get_candidates(used, cell) & ~solution[cell]
            if alternatives and _fill_cells(scratch, used.copy(), empty_cells[80 - empty_count :].copy(), alternatives):
                _toggle_digit(used, cell, solution[cell])
                continue
            puzzle[cell] = 0
            empty_count += 1
            if empty_count == 81 - clue_count:
                return solution, puzzle


def generate_instance(size: Size, rng: random.Random, wording_name: str) -> Instance:
    solution, puzzle = (array.tolist() for array in _sample_puzzle(size[0], rng.getrandbits(32)))
    response = list(map(dict.__getitem__, _SENTENCES, solution))
    prompt = [sentence for sentence, bit in zip(response, puzzle, strict=True) if bit]
    return Instance(prompt, response, "".join(prompt))


def _parse_cells(text: str) -> list[tuple[int, int, int]] | None:
    """Return the zero-based (row, column, digit) of each sentence, or None if one has another form."""
    matches = list(map(_CELL.fullmatch, normalize_sentences(text)))
    cells = [(int(match[1]) - 1, int(match[2]) - 1, int(match[3]) - 1) for match in matches if match]
    return cells if len(cells) == len(matches) else None


def verify_answer(prompt: str, answer: str) -> bool:
    """Return whether `answer` states each cell once, in any order, and satisfies the clues and the rules."""
    clues, cells = _parse_cells(prompt), _parse_cells(answer)
    if not clues:
        raise ValueError("expected one clue in each sentence")
    if cells is None or len(cells) != 81 or len({(row, column) for row, column, _ in cells}) != 81:
        return False
    unit_digits = {(unit, digit) for row, column, digit in cells for unit in _UNITS[9 * row + column].tolist()}
    return len(unit_digits) == 27 * 9 and set(clues) <= set(cells)


TASK = Task(
    name="sudoku",
    generate_instance=generate_instance,
    verify_answer=verify_answer,
    is_valid_size=lambda size: len(size) == 1 and _MIN_CLUES <= size[0] <= 80,
    size_description=f"the number of clues, from {_MIN_CLUES} to 80",
    default_size="36",
    default_count=50_000,
)
