"""The typed keywords of the public functions, against the settings classes and docs/api.md."""

import ast
import dataclasses
import functools
import inspect
import operator
import pkgutil
import re
import types
import typing
from pathlib import Path

import pytest

import tercet
from tercet import keywords
from tercet.keywords.common import NameOrClass, NameOrPath

API_PAGE = (Path(__file__).parents[1] / "docs/api.md").read_text("utf-8")
KEYWORDS_BY_NAME = {
    name: value
    for module in pkgutil.iter_modules(keywords.__path__, "tercet.keywords.")
    for name, value in vars(pkgutil.resolve_name(module.name)).items()
    if name.endswith("Keywords")
}
CONSTRAINTS = "thinking.constraints.PlanConstraints"
SETTINGS_BY_KEYWORDS = {
    "SplitKeywords": ["corpus.settings.SplitSettings"],
    "MaskKeywords": ["privacy.settings.MaskSettings"],
    "DocumentKeywords": ["corpus.document_settings.DocumentSettings"],
    "ExportKeywords": ["corpus.settings.ExportSettings"],
    "PrepareKeywords": ["corpus.settings.PrepareSettings"],
    "DocumentVectorKeywords": ["words.settings.DocumentVectorSettings"],
    "WordKeywords": ["words.settings.WordSettings"],
    "TrainKeywords": ["training.settings.TrainSettings"],
    "ModelTrainKeywords": ["training.settings.ModelTrainSettings"],
    "ChatKeywords": ["chat.train.settings.ChatSettings"],
    "ReinforceKeywords": ["chat.train.settings.ReinforceSettings"],
    "ReplyKeywords": ["chat.settings.ReplySettings"],
    "AuditKeywords": ["chat.settings.AuditSettings"],
    "ChatExportKeywords": ["export.settings.ChatExportSettings"],
    "SpaceKeywords": ["concepts.train.settings.SpaceSettings"],
    "ConceptKeywords": ["concepts.train.settings.ConceptSettings"],
    "SamplerKeywords": ["concepts.settings.SamplerSettings"],
    "PredictKeywords": ["concepts.settings.PredictSettings"],
    "GenerateKeywords": ["concepts.settings.GenerateSettings"],
    "EvaluateKeywords": ["concepts.settings.EvaluateSettings"],
    "InspectKeywords": ["concepts.settings.InspectSettings"],
    "ThinkKeywords": ["thinking.train.settings.ThinkSettings"],
    "PlanKeywords": ["thinking.settings.PlanSettings", CONSTRAINTS],
    "SpeakKeywords": ["thinking.settings.SpeakSettings"],
    "ThinkerGenerateKeywords": ["thinking.settings.ThinkerGenerateSettings", CONSTRAINTS],
    "ThinkerReplyKeywords": ["chat.settings.ReplySettings", "thinking.settings.ThinkerGenerateSettings", CONSTRAINTS],
    "ReasonKeywords": ["thinking.reasoner.settings.ReasonSettings", "thinking.reasoner.settings.ReasonOptions"],
    "GuideKeywords": ["thinking.train.settings.GuideSettings"],
    "BaselineKeywords": ["reasoning.baselines.settings.BaselineSettings"],
    "BaselineGenerateKeywords": ["reasoning.baselines.settings.BaselineGenerateSettings"],
    "ReasoningEvaluateKeywords": ["reasoning.settings.ReasoningEvaluateSettings"],
    "ComparisonKeywords": ["evaluation.settings.ComparisonSettings"],
    "TaskKeywords": ["reasoning.settings.TaskSettings"],
    "ServeKeywords": ["serve.settings.ServeSettings"],
}


def list_documented_methods():
    rows = re.findall(r"^\| \[`(\w+)`\]\S+ \|(.*)", API_PAGE, re.MULTILINE)
    return [(owner, call) for owner, cell in rows for call in re.findall(r"`(\w+\(.*?\))`", cell)]


def list_documented_functions():
    return [(None, call) for call in re.findall(r"^\| `([\w.]+\(.*?\))`", API_PAGE, re.MULTILINE)]


def expand_aliases(annotation):
    """Return `annotation` with each alias of a `type` statement replaced by its value."""
    if isinstance(annotation, typing.TypeAliasType):
        return expand_aliases(annotation.__value__)
    origin, arguments = typing.get_origin(annotation), tuple(map(expand_aliases, typing.get_args(annotation)))
    if origin is types.UnionType:
        return functools.reduce(operator.or_, arguments)
    return origin[arguments] if origin else annotation


def get_typed_keywords(function):
    """Return the names in the `Unpack[...]` annotation of the function's `**` parameter."""
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            assert typing.get_origin(parameter.annotation) is typing.Unpack
            return list(typing.get_type_hints(typing.get_args(parameter.annotation)[0]))
    return []


@pytest.mark.parametrize("name", SETTINGS_BY_KEYWORDS)
def test_keywords_match_their_settings(name):
    classes = [pkgutil.resolve_name(f"tercet.{path}") for path in SETTINGS_BY_KEYWORDS[name]]
    expected = {
        field.name: expand_aliases(field.type)
        for settings_class in classes
        for field in dataclasses.fields(settings_class)
        if field.name != "settings"
    }
    actual = typing.get_type_hints(KEYWORDS_BY_NAME[name])
    assert actual.keys() == expected.keys()
    for keyword, annotation in actual.items():
        is_name_or_path = annotation in (NameOrPath, NameOrPath | None, NameOrClass, NameOrClass | None)
        assert annotation == expected[keyword] or (is_name_or_path and expected[keyword] in (str, str | None)), keyword


def test_every_keywords_class_is_compared():
    assert KEYWORDS_BY_NAME.keys() == {*SETTINGS_BY_KEYWORDS, "LoadKeywords"}


def test_api_page_lists_every_public_name():
    assert [name for name in tercet.__all__ if not re.search(rf"\b{name}\b", API_PAGE)] == []
    assert len(list_documented_methods()) > 40 and len(list_documented_functions()) > 10


@pytest.mark.parametrize(("owner", "call"), list_documented_functions() + list_documented_methods())
def test_documented_signature_matches_the_code(owner, call):
    """A positional argument on the page has the parameter's name and position. A final `...` stands for keywords."""
    name, arguments = call.split("(", 1)
    function = pkgutil.resolve_name(f"tercet:{owner}.{name}" if owner else f"tercet:{name}")
    parsed = ast.parse("f(" + arguments.replace(", ...)", ", **options)"), mode="eval").body
    parameters = {name: p for name, p in inspect.signature(function).parameters.items() if name != "self"}
    positional = [ast.unparse(argument).lstrip("*") for argument in parsed.args]
    named = [keyword.arg for keyword in parsed.keywords if keyword.arg]
    assert positional == list(parameters)[: len(positional)]
    assert set(named) <= {*parameters, *get_typed_keywords(function)}
    variadic_kinds = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    required = {name for name, p in parameters.items() if p.default is p.empty and p.kind not in variadic_kinds}
    assert required <= {*positional, *named}
    assert call.endswith(", ...)") == bool(get_typed_keywords(function))
