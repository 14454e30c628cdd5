"""Learned guides: a few key-value vectors that the frozen planner's states attend to, to offset its prediction."""

import functools
import hashlib
import re
from dataclasses import dataclass, field
from pathlib import Path

from tercet.concepts.backends import Array, Backend
from tercet.concepts.backends.network import Network
from tercet.concepts.networks.blocks import HEAD_DIMENSION, apply_layer_norm
from tercet.errors import ModelError, SettingError
from tercet.storage import MANIFEST_FILE, PathLike, is_model, read_manifest
from tercet.thinking.planner import DenoiserConditioning, Planner

GUIDE_FILE = "guide.safetensors"

_KEY_COUNT = 8
_POSITION_COUNT = 5  # relative positions, from a plan's first sentence to its last


class LearnedGuide(Network):
    def __init__(self, xp: Backend, hidden_size: int, concept_dimension: int) -> None:
        super().__init__()
        self.query = xp.Linear(hidden_size, HEAD_DIMENSION, bias=False)
        xp.initialize_constant(self.query.weight, 0)
        keys = xp.zeros((_KEY_COUNT, HEAD_DIMENSION))
        xp.initialize_normal(keys, HEAD_DIMENSION**-0.5)
        self.keys = xp.Parameter(keys)
        # Each position initially attends to its own key, so a reward for one sentence does not change the others.
        self.position_embeddings = xp.Parameter(4 * keys[:_POSITION_COUNT])
        self.values = xp.Parameter(xp.zeros((_KEY_COUNT, concept_dimension)))

    def forward(self, hidden_states: Array, conditioning: DenoiserConditioning) -> Array:
        """Map `hidden_states` [batch, n, hidden] to offsets [batch, n, concept]."""
        xp, (_, length, hidden_size) = self.xp, hidden_states.shape
        last_index = xp.astype(conditioning.lengths[:, None] - 1, xp.float32)
        indices = xp.arange(length, dtype=xp.float32, device=last_index.device)
        fractions = xp.where(last_index > 0, indices / last_index.clip(min=1), 1.0)
        positions = xp.astype((fractions.clip(max=1) * (_POSITION_COUNT - 1)).round(), xp.int64)
        queries = self.query(apply_layer_norm(hidden_states)) / hidden_size + self.position_embeddings[positions]
        return xp.softmax(queries @ self.keys.T) @ self.values


@dataclass
class GuideLoader:
    """Loads and caches the guides of the model whose `planner` is stored in `planner_file`."""

    planner_file: Path
    planner: Planner
    _guides: dict[str, LearnedGuide] = field(default_factory=dict, init=False)

    @functools.cached_property
    def planner_identity(self) -> str:
        """The hash of the planner's file as stored. A guide's manifest records it."""
        return hashlib.sha256(self.planner_file.read_bytes()).hexdigest()[:16]

    def list_names(self) -> list[str]:
        return sorted(path.parent.name for path in self.planner_file.parent.glob(f"guides/[!.]*/{MANIFEST_FILE}"))

    def load_guide(self, name: str) -> LearnedGuide:
        """Return the model's guide of that `name`, or else the guide in the directory `name`."""
        if name in self._guides:
            return self._guides[name]
        model_directory, names = self.planner_file.parent, self.list_names()
        if name not in names and not is_model(name):
            raise ModelError(f"{model_directory} has no guide '{name}'. Its guides are: {', '.join(names) or 'none'}.")
        directory = get_guide_directory(model_directory, name) if name in names else Path(name)
        if read_manifest(directory, "guide").data["planner"] != self.planner_identity:
            raise ModelError(
                f"{directory} was trained for another planner. Train it again with `tercet think reinforce --force`."
            )
        guide = create_guide(self.planner).load_weights(directory / GUIDE_FILE, self.planner.alpha_bars.device)
        return self._guides.setdefault(name, guide)


def create_guide(planner: Planner) -> LearnedGuide:
    """Return an untrained guide with the backend and the sizes of `planner`."""
    concept_dimension, hidden_size = planner.out.weight.shape
    return LearnedGuide(planner.xp, hidden_size, concept_dimension)


def get_guide_directory(model_directory: PathLike, name: str) -> Path:
    """Return the directory in which a model stores the guide of that `name`."""
    if not re.fullmatch(r"\w[\w-]*", name):
        raise SettingError(f"A guide's name must consist of letters, digits, - and _, not {name!r}.")
    return Path(model_directory, "guides", name)
