"""The allow-list of extra fields, and the `param` of errors."""

import dataclasses
import types

import pytest

from tercet.chat.settings import ReplySettings
from tercet.concepts.settings import GenerateSettings
from tercet.errors import SettingError
from tercet.keywords.thinking import ReasonKeywords, ThinkerGenerateKeywords
from tercet.reasoning.baselines.settings import BaselineGenerateSettings
from tercet.serve.adapters import ADAPTERS, CHAT, COMPLETIONS, RESPONSES, THINK
from tercet.serve.errors import ApiError, to_api_error
from tercet.serve.requests import validate_extra_fields
from tercet.serve.settings import FIELD_LIMITS
from tercet.settings import define_setting
from tercet.storage.manifest import BASELINE_KIND

ROUTES = [(kind, endpoint) for kind, adapter in ADAPTERS.items() for endpoint in adapter.allowed_fields]
THINKER_KEYWORDS = list(ThinkerGenerateKeywords.__annotations__)
REASONER_KEYWORDS = list(ReasonKeywords.__annotations__)
MODEL_KEYWORDS = {
    ("chat", CHAT): ReplySettings.get_field_names(),
    ("concepts", COMPLETIONS): GenerateSettings.get_field_names(),
    ("thinking", CHAT): ReplySettings.get_field_names() + THINKER_KEYWORDS,
    ("thinking", COMPLETIONS): THINKER_KEYWORDS,
    ("thinking", THINK): THINKER_KEYWORDS,
    (BASELINE_KIND, COMPLETIONS): BaselineGenerateSettings.get_field_names(),
    ("reasoning", COMPLETIONS): REASONER_KEYWORDS,
    ("reasoning", THINK): REASONER_KEYWORDS,
}
MODEL_KEYWORDS |= {(kind, RESPONSES): MODEL_KEYWORDS[kind, CHAT] for kind in ("chat", "thinking")}


def validate_fields(kind, endpoint, **fields):
    adapter = ADAPTERS[kind]
    model = types.SimpleNamespace(
        allowed_fields=adapter.allowed_fields, field_limits=adapter.field_limits, guide_names=["joy"]
    )
    return validate_extra_fields(model, endpoint, fields)


@pytest.mark.parametrize(("kind", "endpoint"), ROUTES)
def test_every_allowed_field_is_a_keyword_of_the_model(kind, endpoint):
    assert ADAPTERS[kind].allowed_fields[endpoint] <= set(MODEL_KEYWORDS.get((kind, endpoint), ()))


def test_every_limit_applies_to_an_allowed_field():
    assert FIELD_LIMITS.keys() <= {
        name for kind, endpoint in ROUTES for name in ADAPTERS[kind].allowed_fields[endpoint]
    }


@pytest.mark.parametrize("name", ["decoder_space", "blocklist", "offensive_guard", "label", "examples"])
def test_file_and_safety_keywords_are_rejected_on_every_route(name):
    assert name in MODEL_KEYWORDS["thinking", CHAT]
    for kind, endpoint in ROUTES:
        with pytest.raises(ApiError) as error_info:
            validate_fields(kind, endpoint, **{name: "value"})
        assert (error_info.value.param, error_info.value.code) == (name, "unknown_parameter")


def test_new_settings_field_is_rejected_until_it_is_allowed(monkeypatch):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class ExtendedSettings(ReplySettings):
        log_file: str | None = define_setting(None, "A file to write.")

    monkeypatch.setattr(ReplySettings, "__dataclass_fields__", ExtendedSettings.__dataclass_fields__)
    assert "log_file" in ReplySettings.get_field_names()
    with pytest.raises(ApiError, match="does not accept log_file"):
        validate_fields("chat", CHAT, log_file="log.txt")


def test_allowed_fields_are_passed_on_with_integer_pin_indices():
    fields = {"guide": "joy", "pin_strength": 2.0}
    assert validate_fields("thinking", THINK, pins={"-1": "End."}, **fields) == fields | {"pins": {-1: "End."}}


def test_param_is_the_parameter_of_the_setting_error():
    error = to_api_error(SettingError("With --top-k, --max-tokens is too high.", "max_tokens"))
    assert (error.param, str(error)) == ("max_tokens", "With top_k, max_tokens is too high.")
    assert to_api_error(SettingError("Omit --top-k.")).param is None
