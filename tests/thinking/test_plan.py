import dataclasses
import json

import pytest

import tercet
from tercet.errors import InputError

PROMPT = ["Bo went to the farm."]
HIGH_ENTROPY = {"temperature": 2, "fidelity": 0, "drafts": 1}  # so that decoding a concept again changes its words


@pytest.fixture
def load_plan(tmp_path):
    """Write a plan file with one empty slot and the passed fields, and load it."""

    def load_fields(**fields):
        (tmp_path / "plan.json").write_text(json.dumps({"context": [], "slots": [{}]} | fields))
        return tercet.Plan.load(tmp_path / "plan.json")

    return load_fields


@pytest.fixture
def modular_thinker(thinker, monkeypatch):
    """A thinker whose encoder counts as a `ModularEncoder`."""
    assert thinker.sampler.encoder_fingerprint  # cached before the name, which it hashes, changes
    monkeypatch.setattr(thinker.space.encoder, "fingerprint_name", "ModularEncoder")
    return thinker


def test_cli_shows_saves_and_decodes_an_edited_plan(run_cli, thinker_directory, tmp_path):
    file = tmp_path / "plan.json"
    command = ("think", "generate", thinker_directory, *PROMPT, "--sentences", 3, "--steps", 5)
    file.touch()
    result = json.loads(run_cli(*command, "--show-plan", "--save-plan", file, "--force", "--json").stdout)
    assert [len(outline) for outline in result["steps"]] == [3] * 5
    assert run_cli("think", "speak", thinker_directory, file).stdout.splitlines() == result["sentences"]
    plan = json.loads(file.read_text())
    assert plan["format"] == 2 and all(slot["gist"] for slot in plan["slots"])
    plan["slots"][1:] = [{"pin": "비가 왔다."}, {}, {}]
    file.write_text(json.dumps(plan, indent=2))
    sentences = run_cli("think", "speak", thinker_directory, file, "--replan", 1).stdout.splitlines()
    assert len(sentences) == 4 and sentences[1] == "비가 왔다."
    sentences = run_cli(*command, "--pin", -1, "The end.", "--pin", 1, "So.").stdout.splitlines()
    assert sentences[::2] == ["So.", "The end."]
    assert "--pin 0" in run_cli(*command, "--pin", 0, "So.", should_succeed=False).stderr


def test_cli_replan_changes_the_words_of_only_that_sentence(run_cli, thinker_directory, tmp_path):
    file, flags = tmp_path / "plan.json", [f"--{name}={value}" for name, value in HIGH_ENTROPY.items()]

    def run_think(command, *arguments):
        return json.loads(run_cli("think", command, thinker_directory, *arguments, "--json").stdout)["sentences"]

    original = run_think("generate", *PROMPT, "--sentences", 4, "--save-plan", file, *flags)
    revised = run_think("speak", file, "--replan", 2, "--seed", 1, "--save-plan", file, "--force", *flags)
    assert [old != new for old, new in zip(original, revised, strict=True)] == [False, True, False, False]
    assert run_think("speak", file) == run_think("speak", file, "--seed", 1, *flags) == revised
    assert run_think("speak", file, "--pin", 1, "So.") == ["So.", *revised[1:]]
    assert run_think("speak", file, "--seed", 2, *flags)[2:] != revised[2:]


def test_kept_sentences_survive_a_replan_unless_the_decoder_changes(thinker, space_directory):
    plan = thinker.plan(PROMPT, sentences=4)
    sentences = thinker.speak(plan, **HIGH_ENTROPY)
    assert plan == thinker.plan(PROMPT, sentences=4)
    plan.keep_sentences(["", "Kept.", *sentences[2:]])
    revised_plan = thinker.replan(plan, 2, seed=1)
    first, second, third = thinker.speak(revised_plan, seed=1, **HIGH_ENTROPY)
    assert (first, third) == ("Kept.", sentences[3]) and second != sentences[2]
    assert "Kept." not in thinker.speak(revised_plan, decoder_space=space_directory)
    with pytest.raises(InputError, match="list of 4 strings"):
        plan.keep_sentences(sentences[1:])


def test_sentences_after_an_omitted_slot_are_stored_in_their_own_slots(thinker, monkeypatch):
    is_forbidden = iter([True, False, False])
    monkeypatch.setattr("tercet.thinking.plan_decoder.detect_forbidden", lambda *_, **__: [next(is_forbidden)])
    monkeypatch.setattr(thinker, "decoder", dataclasses.replace(thinker.decoder, is_dialogue_model=True))
    options = thinker.parse_completion_options({"sentences": 3, "drafts": 1})
    *_, sentences, plan = filter(None, thinker.iter_events(PROMPT, options, (), False, False))
    assert [slot.sentence for slot in plan.slots] == ["", *sentences]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"slots": []}, "from 1 to"),
        ({"slots": [{"concept": [1.0]}]}, r"slots\[0\].concept"),
        ({"slots": [{}, {"pin": " "}]}, r"slots\[1\].pin"),
        ({"slots": [{"sentence": "Hi."}]}, r"slots\[0\].sentence has no concept"),
        ({"slots": [{"text": "Hi."}]}, "not a plan"),
        ({"encoder": "another"}, "another encoder"),
        ({"encoder": "another", "format": 1}, "another encoder"),
        ({"encoder": "another", "format": 2}, "another encoder"),
        ({"format": 3}, "Upgrade"),
    ],
)
def test_invalid_plan_is_rejected(thinker, load_plan, fields, message):
    with pytest.raises(InputError, match=message):
        thinker.speak(load_plan(**fields))


@pytest.mark.parametrize("fields", [{"format": 1}, {}], ids=["format 1", "no format"])
def test_format_1_plan_of_a_modular_encoder_is_accepted_with_a_warning(modular_thinker, load_plan, caplog, fields):
    plan = load_plan(encoder="another", **fields)
    revised_plan = modular_thinker.replan(plan)
    assert [record.levelname for record in caplog.records if "cannot be verified" in record.message] == ["WARNING"]
    assert (plan.format, plan.encoder) == (1, "another")
    assert (revised_plan.format, revised_plan.encoder) == (2, modular_thinker.plan([]).encoder)
    caplog.clear()
    assert modular_thinker.speak(revised_plan) and not caplog.records


def test_format_2_plan_of_another_modular_encoder_is_rejected(modular_thinker, load_plan):
    with pytest.raises(InputError, match="another encoder"):
        modular_thinker.speak(load_plan(encoder="another", format=2))


def test_format_1_plan_of_the_same_encoder_is_accepted_without_a_warning(thinker, load_plan, caplog):
    assert thinker.replan(load_plan(encoder=thinker.plan([]).encoder, format=1)).format == 2
    assert not caplog.records
