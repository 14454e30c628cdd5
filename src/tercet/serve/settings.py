"""Settings of the server, and limits on requests."""

from dataclasses import dataclass

from tercet.settings import CommonSettings, Settings, copy_setting, define_setting

MAX_BODY_BYTES = 4 << 20  # enough for `MAX_EMBEDDING_TOKENS` as JSON
MAX_CHARACTERS = 100_000  # in all turns together, or in a prompt
MAX_MESSAGES = 256
MAX_EMBEDDING_INPUTS = 2048
MAX_EMBEDDING_TOKENS = 300_000  # in all token arrays together: OpenAI's limit, up to which LangChain fills a request
MAX_CHOICES = 16  # `n` times the number of prompts
MAX_REPLY_TOKENS = 512  # a higher `max_tokens` is reduced to this
# The maximum value of each numeric extra field, and the maximum length of each list or mapping.
FIELD_LIMITS = {
    "candidates": 64,
    "beams": 64,
    "plans": 64,
    "drafts": 16,
    "sentences": 32,
    "steps": 32,
    "min_tokens": 128,
    "toward": 32,
    "away": 32,
    "pins": 32,
}
REASONER_LIMITS = FIELD_LIMITS | {"sentences": 128, "steps": 256, "pins": 128}  # a step may settle only one sentence

# Allow-lists of the model keywords that a client may pass in addition to OpenAI's parameters. Never add one that names
# a file (`blocklist`, `decoder_space`) or disables a safety filter (`offensive_guard`). `guide` may also be a path, so
# its value is checked against the names of the model's own guides.
_MMI_FIELDS = {"candidates", "forward_weight", "pruning", "likeness"}
REPLY_FIELDS = _MMI_FIELDS | {"decode", "beams", "top_k", "min_tokens", "repetition_guard", "memory"}
_SAMPLER_FIELDS = {"steps", "solver", "rescale", "initial_noise", "epsilon_scaling", "guidance", "fidelity", "drafts"}
CONCEPT_FIELDS = _SAMPLER_FIELDS | {"sentences", "top_k", "code_temperature", "candidates"}
THINKER_FIELDS = (
    _SAMPLER_FIELDS
    | {"sentences", "ending", "plans", "evenness"}
    | {"toward", "away", "strength", "pins", "pin_strength", "guide"}
)
REASONER_FIELDS = {"sentences", "steps", "plans", "pins"}


@dataclass(frozen=True, kw_only=True)
class ServeSettings(Settings):
    host: str = define_setting("127.0.0.1", "Address to listen on. A non-loopback address requires an API key.")
    port: int = define_setting(8000, "Port to listen on; 0 selects a free one.", minimum=0, maximum=65535)
    api_key: str | None = define_setting(None, "Key that clients must send. By default, TERCET_API_KEY if it is set.")
    allow_hosts: str = define_setting("", "Additional accepted host names, such as a proxy's, separated by commas.")
    share_chats: bool = define_setting(
        False, "Let every client read a bot's report and memory sources, which quote its private chats."
    )
    aliases: str = define_setting("", "Additional model names as ALIAS=MODEL, separated by commas.")
    queue: int = define_setting(128, "Maximum number of queued or running choices. More get status 503.", minimum=1)
    device: str = copy_setting(CommonSettings, "device")
