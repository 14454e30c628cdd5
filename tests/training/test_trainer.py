"""Interrupting, resuming, aborting and validating a stage."""

import json
import math
import signal

import pytest

from tercet.errors import ModelError, TercetError
from tercet.storage import read_manifest


@pytest.mark.parametrize(
    ("signal_number", "exception"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)]
)
def test_interrupted_run_resumes_to_the_same_weights(train_line, tmp_path, small_shards, signal_number, exception):
    expected, _ = train_line(tmp_path / "expected")
    with pytest.raises(exception):
        train_line(tmp_path / "actual", {77: lambda: signal.raise_signal(signal_number)})
    with pytest.raises(ModelError, match="Pass --resume"):
        train_line(tmp_path / "actual")
    with pytest.raises(ModelError, match="other data"):
        train_line(tmp_path / "actual", resume=True, data=range(51))
    actual, _ = train_line(tmp_path / "actual", {200 - 78: lambda: 1 / 0}, resume=True)
    assert actual == expected == pytest.approx(3, abs=0.05)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["actual", "expected"]


def test_non_finite_loss_keeps_the_last_good_model(train_line, tmp_path):
    slopes, step_hooks = [], {120: lambda: math.nan}
    with pytest.raises(TercetError, match=r"no longer finite at step 120.*last good weights"):
        train_line(tmp_path / "m", step_hooks, lambda model: slopes.append(model.weight.item()) or -len(slopes))
    assert float((tmp_path / "m/slope").read_text()) == slopes[-1] and len(slopes) == 3
    with pytest.raises(TercetError, match="is unchanged"):
        train_line(tmp_path / "m", step_hooks, lambda _: 0.0, force=True, seed=1)
    assert float((tmp_path / "m/slope").read_text()) == slopes[-1]
    with pytest.raises(TercetError, match="is unchanged"):
        train_line(tmp_path / "none", {0: lambda: math.inf})
    with pytest.raises(TercetError, match="last good weights"):
        train_line(tmp_path / "checkpointed", step_hooks, checkpoint_minutes=1e-9)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpointed", "m"]


def test_metrics_are_written_to_the_directory_and_to_tensorboard(train_line, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train_line(tmp_path / "m", validate=lambda model: abs(model.weight.item() - 3), tracker="tensorboard")
    records = list(map(json.loads, (tmp_path / "m/metrics.jsonl").read_text().splitlines()))
    events = EventAccumulator(str(tmp_path / "m.logs/tercet")).Reload().Scalars("toy/loss")
    assert [event.value for event in events] == pytest.approx([record["loss"] for record in records])
    assert [record["step"] for record in records if "validation_loss" in record] == [50, 100, 150, 200]
    assert (tmp_path / "m/loss.png").read_bytes().startswith(b"\x89PNG")
    (tmp_path / "m/loss.png").unlink()
    assert read_manifest(tmp_path / "m", "toy").required_files == ["slope"]
    with pytest.raises(TercetError, match="--tracker abacus"):
        train_line(tmp_path / "other", tracker="abacus")


def test_checkpoint_newer_than_the_model_is_resumed(train_line, tmp_path):
    train_line(tmp_path / "m")
    with pytest.raises(KeyboardInterrupt):
        train_line(tmp_path / "m", {9: lambda: signal.raise_signal(signal.SIGINT)}, force=True)
    with pytest.raises(ModelError, match="--force"):
        train_line(tmp_path / "m", resume=True)
    assert train_line(tmp_path / "m", {190: lambda: 1 / 0}, resume=True, force=True)[1].steps == 200


def test_early_stopping_restores_the_best_weights(train_line, tmp_path):
    slopes, losses = [], iter([9, 3, 1, 2, 4, 5, 0])
    slope, result = train_line(
        tmp_path / "m", epochs=10, validate=lambda model: slopes.append(model.weight.item()) or next(losses)
    )
    assert (slope, result.validation_loss, result.epochs) == (slopes[2], 1, 5) and len(set(slopes)) > 2
