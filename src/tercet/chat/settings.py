"""Settings for generating a reply, and for auditing a bot."""

from dataclasses import dataclass

from tercet.corpus.settings import ExportSettings
from tercet.errors import SettingError
from tercet.settings import CommonSettings, Settings, copy_setting, define_setting

DECODING_METHODS = ("mmi", "beam", "sample", "greedy")


@dataclass(frozen=True, kw_only=True)
class ReplySettings(Settings):
    """A personal bot stores other defaults for sampling, which `ChatModel.parse_reply_options` applies."""

    decode: str = define_setting("mmi", "Decoding method.", choices=DECODING_METHODS)
    candidates: int = define_setting(16, "Number of samples that MMI ranks.", minimum=1, maximum=1024)
    forward_weight: float | None = define_setting(
        None,
        "Weight of the forward score, which MMI adds to the weighted backward score. "
        "By default 0.3 for a Tercet chat model, 1 if it was trained from scratch, and otherwise 0.",
        minimum=0,
    )
    pruning: bool = define_setting(
        True, "Under MMI, stop scoring a candidate once it cannot rank first. The reply is the same either way."
    )
    beams: int = define_setting(10, "Number of beams in beam search.", minimum=1, maximum=1024)
    top_k: int = define_setting(10, "Sample among this many most probable tokens; 0 is all.", minimum=0)
    top_p: float = define_setting(
        1.0, "Sample among the most probable tokens with this total probability.", exclusive_minimum=0, maximum=1
    )
    temperature: float = define_setting(0.8, "Sampling temperature; higher is more varied.", exclusive_minimum=0)
    frequency_penalty: float = define_setting(
        0.0, "Subtracted from a token's logit for each time that the reply has it.", minimum=-2, maximum=2
    )
    presence_penalty: float = define_setting(
        0.0, "Subtracted from a token's logit once if the reply has it.", minimum=-2, maximum=2
    )
    min_tokens: int = define_setting(1, "Minimum number of tokens in a reply.", minimum=0)
    max_tokens: int = define_setting(64, "Maximum number of tokens in a reply.", minimum=1)
    user_name: str | None = define_setting(
        None, "The name of the person whom a personal bot is answering, as in the chats. Other models ignore it."
    )
    likeness: bool = define_setting(
        True, "Under MMI, a personal bot also ranks by the person's style, and one with memory by its sources."
    )
    memory: bool = define_setting(True, "Answer from the chats that a bot trained with --memory retrieves.")
    repetition_guard: bool = define_setting(True, "Prevent a reply from repeating itself or an earlier turn.")
    offensive_guard: bool = define_setting(True, "Never return a reply that matches the offensive-language list.")
    recitation_guard: bool = define_setting(True, "Never return eight consecutive words of a training message.")
    blocklist: str | None = copy_setting(ExportSettings, "blocklist")
    seed: int = copy_setting(CommonSettings, "seed")

    @property
    def sequence_count(self) -> int:
        """The number of sequences that are decoded for one reply."""
        return {"mmi": self.candidates, "beam": self.beams}.get(self.decode, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_tokens > self.max_tokens:
            raise SettingError(
                f"--min-tokens ({self.min_tokens}) must not exceed --max-tokens ({self.max_tokens}).", "min_tokens"
            )
        if self.blocklist and not self.offensive_guard:
            raise SettingError("--blocklist has no effect with --no-offensive-guard. Omit one of them.", "blocklist")


@dataclass(frozen=True, kw_only=True)
class AuditSettings(ExportSettings):
    masking: bool = define_setting(False, "Test the masked messages instead of the original ones.")
    limit: int = define_setting(100, "Maximum number of messages to test, the most repeated first.", minimum=1)
    seed: int = copy_setting(CommonSettings, "seed")
    device: str = copy_setting(CommonSettings, "device")
