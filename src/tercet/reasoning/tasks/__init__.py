"""Generated problems in prose, with exact verifiers. A task is one module, and one entry of `TASKS`."""

from tercet.extensions import ExtensionPoint
from tercet.reasoning.tasks import countdown, ordering, stars, sudoku
from tercet.reasoning.tasks.base import Task

TASKS = {task.name: task for task in (stars.TASK, countdown.TASK, sudoku.TASK, ordering.TASK)}
TASK_EXTENSIONS = ExtensionPoint("task", "tercet.tasks", Task, TASKS, is_instance=True)
