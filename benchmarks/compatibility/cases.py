"""The models under test, and the commits that write each format."""

from dataclasses import dataclass, field
from typing import Any

FORMAT_COMMITS = {1: "0155452", 2: "f43cf5f", 3: "8161fc4", 4: "1d8f3df", 5: "dc74ee7", 6: "81bbc1b", 7: "c8cacba"}
LATEST_FORMAT = max(FORMAT_COMMITS)

# Relative to the work directory: these paths enter the resume fingerprint, and the cache must be relocatable.
TOPICS = "fixtures/topics.txt"
STORIES = "fixtures/stories.jsonl"
DIALOGUES = "fixtures/dialogues.jsonl"
RESPONSES = "fixtures/responses.jsonl"
LLAMA = "fixtures/llama"
ENCODER = "fixtures/encoder"
INT8_ENCODER = "fixtures/int8-encoder"
MODULAR_ENCODER = "fixtures/modular-encoder"


@dataclass(frozen=True)
class Case:
    kind: str
    corpus: str
    options: dict[str, Any] = field(default_factory=dict)  # keywords of the training function
    dependency: str | None = None  # the case whose model this one is trained from
    first_format: int = 1
    interrupted_stages: tuple[str, ...] = ()
    has_derive_check: bool = False


_WORDS = {"dim": 16, "epochs": 2, "min_count": 1, "window": 3, "workers": 1}
_CHAT = {"epochs": 2, "window": 96}
_SPACE = {"epochs": 2, "encoder": ENCODER, "decoder": "scratch-tiny"}
_CONCEPTS = {"epochs": 2, "width": 64, "learning_rate": 4e-3}
_ONE_TOWER = _CONCEPTS | {"layers": 1}
_TWO_TOWER = _CONCEPTS | {"context_layers": 1, "denoiser_layers": 2}
_THINKING = {"epochs": 2, "width": 64, "context_layers": 1, "denoiser_layers": 2}
_BASELINE = {"epochs": 2, "base": "scratch-tiny"}

# A dependency precedes its dependents. Non-default options detect a stored setting that is ignored on loading.
CASES = {
    "words-skip-gram": Case("words", TOPICS, _WORDS),
    "words-subwords": Case("words", TOPICS, _WORDS | {"subwords": True, "min_n": 2, "max_n": 4}),
    "words-cbow": Case("words", TOPICS, _WORDS | {"method": "cbow", "phrases": True, "negative": 3}),
    "chat-scratch": Case("chat", DIALOGUES, _CHAT | {"base": "scratch-tiny"}, interrupted_stages=("backward",)),
    "chat-full": Case("chat", DIALOGUES, _CHAT | {"base": LLAMA, "lora": 0}, interrupted_stages=("forward",)),
    "chat-lora": Case(
        "chat", DIALOGUES, _CHAT | {"base": LLAMA, "lora": 4}, interrupted_stages=("forward", "backward")
    ),
    "chat-reinforced": Case(
        "reinforced-chat",
        DIALOGUES,
        {"epochs": 1, "group": 2, "kl": 0.05},
        "chat-scratch",
        interrupted_stages=("policy",),
    ),
    "space-scratch": Case("space", STORIES, _SPACE | {"epochs": 6}, interrupted_stages=("decoder",)),
    "space-pretrained": Case("space", STORIES, _SPACE | {"decoder": LLAMA}, interrupted_stages=("decoder",)),
    "space-int8-encoder": Case("space", STORIES, _SPACE | {"encoder": INT8_ENCODER}),
    "space-modular-encoder": Case("space", STORIES, _SPACE | {"encoder": MODULAR_ENCODER}),
    "space-no-wording": Case("space", STORIES, _SPACE | {"wording": False, "max_chars": 40}, first_format=2),
    "space-tuned-encoder": Case(
        "space", STORIES, _SPACE | {"tune_encoder": True}, first_format=2, interrupted_stages=("decoder",)
    ),
    "space-density": Case(
        "space", STORIES, _SPACE | {"by": "density", "surprisal_model": LLAMA, "nats": 40.0}, first_format=3
    ),
    "concepts-two-tower": Case(
        "concepts", STORIES, _TWO_TOWER, "space-scratch", interrupted_stages=("two-tower",), has_derive_check=True
    ),
    **{
        f"concepts-{method}": Case(
            "concepts",
            STORIES,
            _ONE_TOWER | {"method": method} | options,
            "space-scratch",
            first_format=2,
            interrupted_stages=(method,),
        )
        for method, options in {
            "mse": {},
            "contrastive": {},
            "one-tower": {"schedule": "sigmoid", "weighting": "snr"},
            "quant-d": {"codebooks": 4},
            "quant-c": {"codebooks": 4},
        }.items()
    },
    "concepts-fragility": Case(
        "concepts", STORIES, _ONE_TOWER | {"method": "mse", "weighting": "fragility"}, "space-scratch", first_format=2
    ),
    "concepts-responses": Case("concepts", RESPONSES, _TWO_TOWER, "space-scratch", first_format=2),
    "thinking-stories": Case(
        "thinking",
        STORIES,
        _THINKING | {"window": 6, "context": 4, "schedule": "cosine"},
        "space-scratch",
        first_format=3,
        interrupted_stages=("planner", "speaker"),
        has_derive_check=True,
    ),
    "thinking-dialogues": Case("thinking", DIALOGUES, _THINKING, "space-pretrained", first_format=3),
    "thinking-end-to-end": Case(
        "thinking",
        STORIES,
        _THINKING | {"end_to_end": True},
        "space-pretrained",  # with space-scratch, the joint stage does not improve and its weights are discarded
        first_format=3,
        interrupted_stages=("joint",),
    ),
    "thinking-modular-encoder": Case(
        "thinking", STORIES, _THINKING | {"epochs": 1}, "space-modular-encoder", first_format=3
    ),
    "guide": Case(
        "guide",
        STORIES,
        {"epochs": 1, "group": 2, "sentences": 1, "guidance_penalty": 0.002},
        "thinking-stories",
        first_format=3,
        interrupted_stages=("guidance",),
    ),
    "plan-stories": Case("plan", STORIES, dependency="thinking-stories", first_format=3),
    "plan-dialogues": Case("plan", DIALOGUES, dependency="thinking-dialogues", first_format=3),
    "plan-modular-encoder": Case("plan", STORIES, dependency="thinking-modular-encoder", first_format=3),
    **{
        f"baseline-{method}": Case(
            "baseline",
            STORIES,
            _BASELINE | {"method": method},
            dependency,
            first_format=3,
            interrupted_stages=("canvas" if method.endswith("diffusion") else "tokens",),
        )
        for method, dependency in {
            "tokens": None,
            "planning-tokens": "space-scratch",
            "masked-diffusion": None,
            "encoding-diffusion": "space-scratch",
        }.items()
    },
}
