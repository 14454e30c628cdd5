"""Request bodies. Each parameter is either applied, or has a value with no effect, or is rejected."""

import re
import secrets
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from tercet.serve.adapters import ServedModel
from tercet.serve.errors import ApiError
from tercet.serve.messages import InputItem, Message, build_turns, get_last_message
from tercet.serve.settings import MAX_CHARACTERS, MAX_CHOICES, MAX_EMBEDDING_INPUTS, MAX_MESSAGES
from tercet.serve.token_arrays import decode_token_arrays
from tercet.serve.unapplied_fields import remove_unapplied_fields

Text = Annotated[str, Meta(max_length=MAX_CHARACTERS)]
ShortText = Annotated[str, Meta(max_length=2000)]
PositiveInt = Annotated[int, Meta(ge=1)]
Penalty = Annotated[float, Meta(ge=-2, le=2)]
_Scalar = bool | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | float | ShortText


class ModelRequest(msgspec.Struct, kw_only=True):
    model: str
    cache_salt: ShortText = ""  # requests from one address with equal values share the KV cache


class StreamOptions(msgspec.Struct, forbid_unknown_fields=True):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None  # ignored: padding against side channels, which no client reads


class GenerationRequest(ModelRequest, kw_only=True):
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    n: Annotated[int, Meta(ge=1, le=MAX_CHOICES)] = 1
    max_tokens: PositiveInt | None = None
    stop: ShortText | Annotated[list[ShortText], Meta(max_length=4)] = []
    seed: int | None = None
    stream: bool = False
    stream_options: StreamOptions = msgspec.field(default_factory=StreamOptions)

    @property
    def stops(self) -> list[str]:
        """The non-empty stop sequences."""
        return [stop for stop in ([self.stop] if isinstance(self.stop, str) else self.stop) if stop]

    @property
    def seeds(self) -> list[int]:
        """One seed for each choice. Without `seed`, they are random unless `temperature` is 0."""
        first_seed = self.seed if self.seed is not None else 0 if self.temperature == 0 else secrets.randbits(32)
        return [(first_seed + index) % 2**32 for index in range(self.n)]


class ReplyRequest(GenerationRequest, kw_only=True):
    frequency_penalty: Penalty = 0.0
    presence_penalty: Penalty = 0.0

    @property
    def turns(self) -> list[str]:
        raise NotImplementedError

    @property
    def user_name(self) -> str | None:
        return None


class ChatRequest(ReplyRequest, kw_only=True):
    messages: Annotated[list[Message], Meta(min_length=1, max_length=MAX_MESSAGES)]
    max_completion_tokens: PositiveInt | None = None

    def __post_init__(self) -> None:
        self.max_tokens = self.max_completion_tokens or self.max_tokens

    @property
    def turns(self) -> list[str]:
        return build_turns(self.messages, "messages")

    @property
    def user_name(self) -> str | None:
        return get_last_message(self.messages, "messages").name


class ResponseRequest(ReplyRequest, kw_only=True):
    input: str | Annotated[list[InputItem], Meta(min_length=1, max_length=MAX_MESSAGES)]
    instructions: str | None = None  # like a system message, it is not part of the history
    max_output_tokens: PositiveInt | None = None
    metadata: dict[str, str] = {}
    n: Literal[1] = 1

    def __post_init__(self) -> None:
        self.max_tokens = self.max_output_tokens or self.max_tokens

    @property
    def turns(self) -> list[str]:
        items = [InputItem(role="user", content=self.input)] if isinstance(self.input, str) else self.input
        return build_turns([item.to_message() for item in items], "input")


class CompletionRequest(GenerationRequest, kw_only=True):
    prompt: Text | Annotated[list[Text], Meta(min_length=1)] = ""
    echo: bool = False


class EmbeddingRequest(ModelRequest, kw_only=True):
    input: Text | Annotated[list[Text | int | list[int]], Meta(min_length=1)]
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: PositiveInt | None = None

    def decode_input(self) -> list[str]:
        """Return the texts of `input`, which is a text or an array of tokens, or a list of either."""
        is_single = isinstance(self.input, str) or all(isinstance(item, int) for item in self.input)
        items: list[Any] = [self.input] if is_single else list(self.input)
        if len(items) > MAX_EMBEDDING_INPUTS:
            raise ApiError(f"input must have at most {MAX_EMBEDDING_INPUTS:,} texts. Split the request.", "input")
        if all(isinstance(item, list) for item in items):
            items = decode_token_arrays(items, self.model)
        if not all(isinstance(item, str) and item.strip() for item in items):
            raise ApiError("Each input must contain text: all as strings, or all as arrays of tokens.", "input")
        return items


class ThinkRequest(ModelRequest, kw_only=True):
    prompt: Text = ""
    plan: dict[str, Any] | None = None  # a plan to revise, instead of a prompt


class WordsRequest(ModelRequest, kw_only=True):
    positive: Annotated[list[ShortText], Meta(min_length=1, max_length=16)]
    negative: Annotated[list[ShortText], Meta(max_length=16)] = []
    top: Annotated[int, Meta(ge=1, le=100)] = 10


class _ConstraintFields(msgspec.Struct):
    toward: ShortText | list[ShortText] = []
    away: ShortText | list[ShortText] = []
    pins: dict[int, ShortText] = {}


def parse_request[Body: ModelRequest](body: bytes, request_type: type[Body]) -> tuple[Body, dict[str, Any]]:
    """Return the request, and the extra fields: those that `request_type` does not declare."""
    try:
        fields = msgspec.json.decode(body, type=dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise ApiError(f"The body must be a JSON object ({error}).") from None
    fields = {name: value for name, value in fields.items() if value is not None}
    extra_fields = remove_unapplied_fields(
        {name: value for name, value in fields.items() if name not in request_type.__struct_fields__}
    )
    return convert_fields(fields, request_type), extra_fields


def convert_fields[Record](fields: dict[str, Any], record_type: type[Record]) -> Record:
    """Convert JSON `fields` to `record_type`. The `param` of an error is the top-level field that is invalid."""
    try:
        return msgspec.convert(fields, record_type, str_keys=True)
    except msgspec.ValidationError as error:
        match = re.search(r"(?:`\$\.|field `)(\w+)", str(error).rpartition(" - at ")[2])
        raise ApiError(f"{error}.", match and match[1]) from None


def validate_extra_fields(model: ServedModel, endpoint: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` as keywords for the model. Raise `ApiError` if one is not allowed or exceeds its limit."""
    for name in fields:
        if name not in model.allowed_fields[endpoint]:
            raise ApiError(f"This model does not accept {name[:100]}. Omit it.", name[:100], code="unknown_parameter")
    # Types are checked first, so that a model's own validation never sees a nested value or an integer beyond int64.
    pins, limits = convert_fields(fields, _ConstraintFields).pins, model.field_limits
    for name, value in fields.items():
        if name not in _ConstraintFields.__struct_fields__:
            _check_scalar(name, value)
        size = len(value) if isinstance(value, list | dict) else value
        if name in limits and isinstance(size, int | float) and size > limits[name]:
            raise ApiError(f"This server accepts at most {limits[name]} for {name}.", name)
    if fields.get("guide") not in (None, *model.guide_names):
        raise ApiError(f"guide must be one of this model's: {', '.join(model.guide_names) or 'it has none'}.", "guide")
    if any(abs(index) > limits["sentences"] for index in pins):
        raise ApiError(f"The index of a pin must be within ±{limits['sentences']}.", "pins")
    return fields | ({"pins": pins} if pins else {})


def _check_scalar(name: str, value: Any) -> None:
    try:
        msgspec.convert(value, _Scalar)
    except msgspec.ValidationError as error:
        raise ApiError(f"{name} is invalid: {error}.", name) from None
