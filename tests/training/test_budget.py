"""Fitting a stage to the time budget and the machine, under a simulated clock."""

import json
import types
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tercet.lm import precision
from tercet.training import trainer
from tercet.training.loader import slice_batch
from tercet.training.run import TrainingRun
from tercet.training.settings import TrainSettings
from tercet.training.stage import Shard, Stage


@pytest.fixture
def clock(monkeypatch):
    """`time` itself is not patched, since a server in another thread reads it too."""
    clock = SimpleNamespace(now=0.0)
    for module in ("trainer", "time_budget"):
        monkeypatch.setattr(f"tercet.training.{module}.time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def simulate_minute(directory, clock, step_seconds, example_seconds):
    """Return the batch size of each training step, and the indices of the validation batches that ran."""
    sizes, validation_indices, model = [], [], torch.nn.Linear(1, 1)

    def compute_loss(batch):
        clock.now += step_seconds + example_seconds * len(batch)
        sizes.append(len(batch))
        return model.weight.square().sum()

    def iter_validation_losses():
        for index in range(100):
            clock.now += 0.5
            validation_indices.append(index)
            yield model.weight.item() ** 2, 1

    shard = Shard(lambda rng: [[0] * 16] * 10_000, compute_loss)
    with TrainingRun(directory, "toy", TrainSettings(minutes=1, device="cpu"), False) as run:
        run.fit_stage(
            Stage("toy", model, lambda _: shard, iter_validation_losses, 1, 0.01, max_split_count=8, target_steps=100)
        )
    return sizes, validation_indices


@pytest.mark.parametrize(
    ("step_seconds", "example_seconds", "expected_size"),
    [(0.01, 0.01, 16), (0.01, 0.1, 4), (0.01, 0.4, 2), (0.8, 0.001, 16)],
    ids=["fast", "slow", "very slow", "bound by fixed costs"],
)
def test_batch_size_and_validation_fit_the_minute(tmp_path, clock, step_seconds, example_seconds, expected_size):
    sizes, validation_indices = simulate_minute(tmp_path / "m", clock, step_seconds, example_seconds)
    assert sizes[-1] == expected_size and validation_indices == [0, 1, 2] * 2 and 57 < clock.now < 61


def test_learning_rate_schedule_fits_the_time_budget(train_line, tmp_path, monkeypatch, clock):
    factors, compute_factor = [], trainer.compute_learning_rate_factor

    def simulate_one_second_step(progress_fraction):
        clock.now += 1
        factors.append(compute_factor(progress_fraction))
        return factors[-1]

    monkeypatch.setattr(trainer, "compute_learning_rate_factor", simulate_one_second_step)
    _, result = train_line(tmp_path / "m", epochs=1000, minutes=3)
    assert 150 < result.steps <= 180 and max(factors) > 0.95 and factors[-1] < 0.02


@given(st.integers(1, 40), st.integers(1, 8))
def test_slices_partition_the_batch(length, count):
    slices = [slice_batch(range(length), index, min(count, length)) for index in range(min(count, length))]
    assert all(slices) and [item for part in slices for item in part] == list(range(length))


@pytest.mark.parametrize(("gigaflops", "expected"), [(130, "float32"), (220, "float32"), (800, "bfloat16")])
def test_precision_follows_the_measurement(monkeypatch, gigaflops, expected):
    monkeypatch.setattr(precision, "has_bfloat16_kernels", lambda: True)
    monkeypatch.setattr(precision, "measure_seconds", lambda *_: [1 / 200, 1 / gigaflops])
    monkeypatch.setattr(precision, "_measure_bfloat16_speedup", precision._measure_bfloat16_speedup.__wrapped__)
    assert precision.choose_precision(torch.device("cpu")) == expected
    assert precision.choose_precision(torch.device("cpu"), "float32") == "float32"


@pytest.mark.parametrize("burst_start", [0, 0.05, 0.1, 0.15, 0.2])
def test_burst_of_load_does_not_distort_a_measurement(monkeypatch, burst_start):
    clock = [0.0]

    def advance_clock(seconds):
        clock[0] += seconds * (3 if burst_start <= clock[0] < burst_start + 0.2 else 1)

    monkeypatch.setattr(precision, "time", types.SimpleNamespace(perf_counter=lambda: clock[0]))
    actual = precision.measure_seconds([lambda: advance_clock(0.024), lambda: advance_clock(0.01)], False)
    assert actual == pytest.approx([0.024, 0.01])


def test_learning_rate_applies_to_the_decoder_of_a_thinking_model(thinker_directory):
    records = list(map(json.loads, (thinker_directory / "metrics.jsonl").read_text().splitlines()))
    assert max(record["learning_rate"] for record in records if record["stage"] == "speaker") == pytest.approx(
        4e-3, 0.02
    )
