"""Settings for comparing models of different kinds."""

from dataclasses import dataclass

from tercet.corpus.document_settings import DocumentSettings, FieldSettings
from tercet.lm.names import SCORING_MODEL
from tercet.settings import CommonSettings, copy_setting, define_setting

NO_JUDGE = "none"


@dataclass(frozen=True, kw_only=True)
class ComparisonSettings(FieldSettings):
    samples: int = define_setting(200, "Number of cases, each from another document.", minimum=1)
    sentences: int = define_setting(
        4, "Sentences to continue a document by. A model chooses the length of a response.", minimum=1, maximum=32
    )
    temperature: float | None = define_setting(
        None, "Sampling temperature; 0 is greedy. By default, each model's own.", minimum=0
    )
    drafts: int = define_setting(
        3,
        "Drafts of each sentence, of which concept models, thinking models and token baselines select one.",
        minimum=1,
        maximum=64,
    )
    judge: str = define_setting(
        SCORING_MODEL, f"The language model that measures MI and loss: a hub name, a directory, or {NO_JUDGE}."
    )
    column: str | None = copy_setting(DocumentSettings, "column")
    seed: int = copy_setting(CommonSettings, "seed")
    device: str = copy_setting(CommonSettings, "device")
