import itertools

import pytest
import torch

from tercet.training.run import TrainingRun
from tercet.training.settings import TrainSettings
from tercet.training.stage import Shard, Stage


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr("tercet.training.dataset._SHARD_CHARACTERS", 20)


@pytest.fixture
def train_line():
    """Fit y = 3x, with noise that depends on the step's seed and a running mean that checkpoints must store.

    `step_hooks` maps a step of this call to a function, whose result, if any, multiplies the loss.
    """

    def train_model(
        directory,
        step_hooks=None,
        validate=None,
        epochs=4,
        data=range(50),
        force=False,
        fingerprint_inputs=(),
        fingerprint_suffix="",
        **settings,
    ):
        with TrainingRun(directory, "toy", TrainSettings(device="cpu", **settings), force) as run:
            dataset = run.prepare_dataset(
                lambda: data,
                int,
                lambda _: {"characters": 1},
                fingerprint_inputs=fingerprint_inputs,
                fingerprint_suffix=fingerprint_suffix,
            )
            model, steps, running_mean = torch.nn.Linear(1, 1), itertools.count(), torch.zeros(())

            def compute_loss(number):
                scale = (step_hooks or {}).get(next(steps), lambda: None)() or 1
                x = torch.randn(8, 1) + running_mean.lerp_(torch.tensor(number / 50), 0.1)
                return scale * (model(x) - 3 * x).square().mean()

            def load_shard(index):
                return Shard(lambda rng: rng.permutation(dataset.read_shard(index)).tolist(), compute_loss)

            validation = validate and (lambda: [(validate(model), 1)])
            stage = Stage("toy", model, load_shard, validation, epochs, 0.1, running_means=[running_mean])
            result = run.fit_stage(stage)
            run.save_model(lambda staging: (staging / "slope").write_text(str(model.weight.item())), {}, {}, {})
        return model.weight.item(), result

    return train_model
