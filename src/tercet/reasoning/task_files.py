"""Writing the problems of a task as JSON Lines."""

import itertools
import random
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Unpack

import msgspec
import xxhash

from tercet.corpus.files import write_compressed_file
from tercet.errors import SettingError
from tercet.keywords.reasoning import TaskKeywords
from tercet.reasoning.settings import HELD_OUT_COUNT_PER_SIZE, TaskSettings
from tercet.reasoning.tasks import TASK_EXTENSIONS
from tercet.reasoning.tasks.base import Instance, Size, Task
from tercet.storage import PathLike

type Sizes = str | int | Iterable[str | int]

_PARTITION_COUNT = 10  # partition 0 is held out
_MAX_REJECTIONS = 20_000  # consecutive; after these, the held-out problems of a size are exhausted
_RANGE = re.compile(r"([0-9]{1,3})(?:-([0-9]{1,3}))?")


class TaskRecord(msgspec.Struct):
    prompt: str
    response: str
    task: str
    size: str


def write_task(
    name: str | Task, output: PathLike, sizes: Sizes = (), *, force: bool = False, **keywords: Unpack[TaskKeywords]
) -> int:
    """Write problems to `output`, and return their number. See `parse_sizes` for `sizes`.

    `name` is that of a built-in or installed task, or else a `Task` or FILE.py:NAME.
    """
    records = iter_task_records(name, sizes, TaskSettings.parse_keywords(keywords))
    encoder, record_count = msgspec.json.Encoder(), 0
    with write_compressed_file(Path(output), force) as stream:
        for batch in itertools.batched(records, 1000):
            stream.write(encoder.encode_lines(batch))
            record_count += len(batch)
    return record_count


def iter_task_records(name: str | Task, sizes: Sizes, settings: TaskSettings) -> Iterator[TaskRecord]:
    """Return records that cycle through `sizes`. The arguments are validated before the first is generated."""
    if (task := TASK_EXTENSIONS.resolve_argument(name)) is None:
        names = ", ".join(TASK_EXTENSIONS.list_names())
        raise SettingError(f"There is no task '{name}'. The tasks are: {names}. Pass your own as FILE.py:NAME.", "name")
    if settings.wording not in task.wordings:
        choices = ", ".join(task.wordings)
        raise SettingError(f"--wording for {task.name} must be one of {choices}, not {settings.wording!r}.", "wording")
    parsed_sizes = parse_sizes(task, sizes) or parse_sizes(task, task.default_size)
    count = settings.count or (HELD_OUT_COUNT_PER_SIZE * len(parsed_sizes) if settings.held_out else task.default_count)
    rng = random.Random(settings.seed)
    streams = [_iter_size_records(task, size, rng, settings) for size in parsed_sizes]
    return map(next, itertools.islice(itertools.cycle(streams), count))


def parse_sizes(task: Task, sizes: Sizes) -> list[Size]:
    """Expand texts such as `36`, `3-5`, `3x4`, `2-3x2-4` and `3x4,3x8` to distinct sizes."""
    parsed_sizes: dict[Size, None] = {}
    for texts in [sizes] if isinstance(sizes, str | int) else sizes:
        for text in str(texts).split(","):
            matches = [_RANGE.fullmatch(part.strip()) for part in re.split("[xX×]", text)]
            ranges = [range(int(match[1]), int(match[2] or match[1]) + 1) if match else () for match in matches]
            if not all(ranges) or not all(map(task.is_valid_size, itertools.product(*ranges))):
                raise SettingError(
                    f"--size must be {task.size_description}, not {text!r}. A number may be a range, such as 2-4.",
                    "sizes",
                )
            parsed_sizes |= dict.fromkeys(itertools.product(*ranges))
    return list(parsed_sizes)


def _iter_size_records(task: Task, size: Size, rng: random.Random, settings: TaskSettings) -> Iterator[TaskRecord]:
    size_text, held_out_hashes, rejection_count = "x".join(map(str, size)), set[int](), 0
    while rejection_count < _MAX_REJECTIONS:
        instance = Instance(*task.generate_instance(size, rng, settings.wording))
        form_hash = xxhash.xxh3_64_intdigest(instance.canonical_form.encode())
        if (form_hash % _PARTITION_COUNT == 0) != settings.held_out or form_hash in held_out_hashes:
            rejection_count += 1
            continue
        if settings.held_out:
            held_out_hashes.add(form_hash)
        rejection_count = 0
        yield TaskRecord(" ".join(instance.prompt), " ".join(instance.response), task.name, size_text)
    raise SettingError(
        f"{task.name} has only about {len(held_out_hashes):,} held-out problems of size {size_text}. Lower --count.",
        "count",
    )
