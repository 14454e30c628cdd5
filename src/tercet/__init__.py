"""Train word vectors, chat models and concept models on your own text."""

import importlib
import os
from typing import TYPE_CHECKING, Any, Unpack

from tercet.errors import TercetError, report_missing_dependency
from tercet.keywords.common import LoadKeywords

if TYPE_CHECKING:
    from tercet.chat.audit import audit_chat as audit_chat
    from tercet.chat.model import ChatModel as ChatModel
    from tercet.chat.report.evaluation import evaluate_likeness as evaluate_likeness
    from tercet.chat.train.finetune import train_chat as train_chat
    from tercet.chat.train.reinforce import reinforce_chat as reinforce_chat
    from tercet.concepts.evaluation.comparison import evaluate_concepts as evaluate_concepts
    from tercet.concepts.evaluation.inspection import inspect_space as inspect_space
    from tercet.concepts.methods.base import Method as Method
    from tercet.concepts.model import ConceptModel as ConceptModel
    from tercet.concepts.space.model import ConceptSpace as ConceptSpace
    from tercet.concepts.train.predictor import train_concepts as train_concepts
    from tercet.concepts.train.space import train_space as train_space
    from tercet.corpus.prepare import prepare_dialogues as prepare_dialogues
    from tercet.evaluation.comparison import evaluate as evaluate
    from tercet.export.chat import export_chat as export_chat
    from tercet.extensions import use_extensions as use_extensions
    from tercet.reasoning.baselines.model import Baseline as Baseline
    from tercet.reasoning.baselines.train import train_baseline as train_baseline
    from tercet.reasoning.evaluation import evaluate_reasoning as evaluate_reasoning
    from tercet.reasoning.task_files import write_task as write_task
    from tercet.reasoning.tasks.base import Task as Task
    from tercet.serve.server import Server as Server
    from tercet.thinking.model import Thinker as Thinker
    from tercet.thinking.plan import Plan as Plan
    from tercet.thinking.reasoner.model import Reasoner as Reasoner
    from tercet.thinking.train.reinforce import reinforce_thinker as reinforce_thinker
    from tercet.thinking.train.thinker import train_thinker as train_thinker
    from tercet.words.documents import DocumentVectors as DocumentVectors
    from tercet.words.vectorizer import TextVectorizer as TextVectorizer
    from tercet.words.vectors import WordVectors as WordVectors

# After a matrix product, the threads of NumPy's OpenBLAS spin for up to 2^28 cycles, and take cores from the int8
# kernels that run next. 2^20 cycles still span consecutive products. OpenBLAS reads this when NumPy is first imported.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")

# Each name is imported on first use, so that `import tercet` loads neither torch nor Numba.
_MODULE_BY_NAME = {
    "WordVectors": "words.vectors",
    "DocumentVectors": "words.documents",
    "TextVectorizer": "words.vectorizer",
    "ChatModel": "chat.model",
    "prepare_dialogues": "corpus.prepare",
    "audit_chat": "chat.audit",
    "evaluate_likeness": "chat.report.evaluation",
    "export_chat": "export.chat",
    "reinforce_chat": "chat.train.reinforce",
    "train_chat": "chat.train.finetune",
    "ConceptSpace": "concepts.space.model",
    "ConceptModel": "concepts.model",
    "train_space": "concepts.train.space",
    "train_concepts": "concepts.train.predictor",
    "evaluate_concepts": "concepts.evaluation.comparison",
    "inspect_space": "concepts.evaluation.inspection",
    "Server": "serve.server",
    "Thinker": "thinking.model",
    "Plan": "thinking.plan",
    "Reasoner": "thinking.reasoner.model",
    "train_thinker": "thinking.train.thinker",
    "reinforce_thinker": "thinking.train.reinforce",
    "Baseline": "reasoning.baselines.model",
    "train_baseline": "reasoning.baselines.train",
    "evaluate_reasoning": "reasoning.evaluation",
    "write_task": "reasoning.task_files",
    "evaluate": "evaluation.comparison",
    "use_extensions": "extensions",
    "Method": "concepts.methods.base",
    "Task": "reasoning.tasks.base",
}
_CLASS_BY_KIND = {
    "words": "WordVectors",
    "documents": "DocumentVectors",
    "chat": "ChatModel",
    "space": "ConceptSpace",
    "concepts": "ConceptModel",
    "thinking": "Thinker",
    "reasoning": "Reasoner",
    "rival": "Baseline",
}

__all__ = ["TercetError", "load"]
__all__ += list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'tercet' has no attribute {name!r}")
    with report_missing_dependency():
        return getattr(importlib.import_module(f"tercet.{_MODULE_BY_NAME[name]}"), name)


@report_missing_dependency()
def load(directory: str | os.PathLike[str], **options: Unpack[LoadKeywords]) -> Any:
    """Load a model of any kind, by its directory or by its name on the model hub, OWNER/NAME.

    `options`, such as `device`, are passed to the `load` method of its class. `extensions` are the custom classes
    that it was trained with.
    """
    from tercet.extensions import list_extensions, use_extensions
    from tercet.storage import read_manifest
    from tercet.storage.hub import resolve_model
    from tercet.storage.manifest import EXPORT_KIND

    path = resolve_model(directory, is_required=True)
    kind = read_manifest(path).kind
    if kind == EXPORT_KIND:
        raise TercetError(f"{directory} holds an export. Load the original, or its forward/ with `ChatModel.load`.")
    if kind not in _CLASS_BY_KIND:
        raise TercetError(f"{directory} holds a '{kind}' model, which this version does not support. Upgrade Tercet.")
    with use_extensions(*list_extensions(options.pop("extensions", ()))):
        return __getattr__(_CLASS_BY_KIND[kind]).load(path, **options)
