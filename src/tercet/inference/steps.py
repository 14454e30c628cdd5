"""Long computations as generators that yield after each forward pass, so that a scheduler can interleave them."""

from collections.abc import Generator, Iterable, Iterator

from tercet.inference.activity import ActivePredicate

type Steps[Result] = Generator[None, None, Result]


def run_steps[Result](steps: Steps[Result]) -> Result:
    """Run `steps` to completion, and return its result."""
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value


def replace_yields[Value, Result](steps: Steps[Result], value: Value) -> Generator[Value, None, Result]:
    """Yield `value` after each of `steps`, and return their result."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return stop.value
        yield value


def iter_to_last[Value](values: Iterable[Value]) -> Steps[Value]:
    """Yield after each of `values`, of which there is at least one, and return the last."""
    for value in values:
        last_value = value
        yield
    return last_value


def iter_while_active[Value](steps: Iterable[Value], is_active: ActivePredicate, row_count: int) -> Iterator[Value]:
    """Yield the values of `steps`, and stop as soon as all of the `row_count` rows are cancelled."""
    for value in steps:
        yield value
        if row_count and not any(map(is_active, range(row_count))):
            return
