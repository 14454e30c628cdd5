"""A change to a fingerprint prevents stored runs from resuming."""

import hashlib
import signal

import pytest

from tercet.chat.train.settings import ChatSettings, ReinforceSettings
from tercet.concepts.train.settings import ConceptSettings, SpaceSettings
from tercet.errors import ModelError
from tercet.reasoning.baselines.settings import BaselineSettings
from tercet.storage import read_manifest
from tercet.storage.migrations import migrate_hashed_settings
from tercet.thinking.train.settings import GuideSettings, ThinkSettings
from tercet.training.dataset import count_texts
from tercet.training.run import TrainingRun


@pytest.mark.parametrize(
    ("kind", "settings_class", "options", "expected"),
    [
        ("chat", ChatSettings, {}, "baf0c3d923c6f04a2a6d2db449d9241d883f0acc33442bf6e96bf7e5bbddb208"),
        (
            "chat",
            ChatSettings,
            {"lora": 0, "batches_per_step": 1, "minutes": 5},
            "baf0c3d923c6f04a2a6d2db449d9241d883f0acc33442bf6e96bf7e5bbddb208",
        ),
        (
            "chat",
            ChatSettings,
            {"lora": 4, "batches_per_step": 2},
            "87ebf705926042e7110a0796faf5185e2d089b5f3b073383cda417b574106044",
        ),
        ("chat", ReinforceSettings, {}, "5a85cd47d24bd10a61626688626d62f1047dd8f81790d0be82a8e7edc0e94855"),
        ("space", SpaceSettings, {}, "5756ceefea82d50823bd5bc14776b9001c40da72d06dff6b96dd7e59ac6e01cb"),
        (
            "space",
            SpaceSettings,
            {"by": "density", "nats": 40.0},
            "686e32c0dd65ddc5a9ca0443da3ed9ade295a40e3feb9f2c9a4d9d09fc0dc099",
        ),
        ("concepts", ConceptSettings, {}, "e3e76d6765756dc644fc4a52c56e2e95bc20ab35234fbc18e802060869731e5a"),
        ("thinking", ThinkSettings, {}, "391f6052641f41d424e9996d4db906f7b63b7405fed4b33f5956b4bd514f2b78"),
        ("guide", GuideSettings, {}, "d3a1c110b791f9bca0b846b708c61e3f8099c4420ab896c501c154d9a9e8637d"),
        ("rival", BaselineSettings, {}, "583e466c1a254706580df1fed808d17f6e0a009a50bce5605578a97f1f97fc44"),
    ],
)
def test_settings_hash_as_in_format_4(tmp_path, kind, settings_class, options, expected):
    """Fails if a settings field is added, renamed or reordered, or if its default changes."""
    with TrainingRun(tmp_path / "m", kind, settings_class(device="cpu", precision="float32", **options), False) as run:
        run.prepare_dataset(lambda: [["Hello.", "안녕."], ["Bye."]], list[str], count_texts)
        run.save_model(lambda directory: None, {}, {}, {})
    assert read_manifest(tmp_path / "m").data["fingerprint"] == expected


@pytest.mark.parametrize(("inputs", "encoded_data"), [((), b"[0,1,2]"), ([None], b"[[0,1,2],null]")])
def test_fingerprint_is_the_hash_of_the_json(train_line, tmp_path, inputs, encoded_data):
    train_line(tmp_path / "m", epochs=1, data=range(3), fingerprint_inputs=inputs)
    content = b'["toy",{"epochs":null,"learning_rate":null,"seed":0,"encoding":"utf-8"},%s]' % encoded_data
    assert read_manifest(tmp_path / "m").data["fingerprint"] == hashlib.sha256(content).hexdigest()


@pytest.mark.parametrize("stored_suffix", ["", "new"])
def test_checkpoint_with_the_same_or_no_suffix_resumes(train_line, tmp_path, stored_suffix):
    with pytest.raises(KeyboardInterrupt):
        train_line(tmp_path / "m", {9: lambda: signal.raise_signal(signal.SIGINT)}, fingerprint_suffix=stored_suffix)
    train_line(tmp_path / "m", {190: lambda: 1 / 0}, resume=True, fingerprint_suffix="new")
    assert read_manifest(tmp_path / "m").data["fingerprint"].endswith("-new")


def test_checkpoint_with_another_suffix_is_rejected(train_line, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train_line(tmp_path / "m", {9: lambda: signal.raise_signal(signal.SIGINT)}, fingerprint_suffix="old")
    with pytest.raises(ModelError, match="other data or settings"):
        train_line(tmp_path / "m", resume=True, fingerprint_suffix="new")


def test_unmasked_run_without_filters_hashes_as_before_no_masking_existed():
    settings = ChatSettings(filters="none", masking=False).to_dict()
    assert not {"masking", "mask", "disable_rules"} & migrate_hashed_settings(settings).keys()
    assert migrate_hashed_settings(settings | {"filters": "standard"})["masking"] is False
