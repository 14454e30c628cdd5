"""The demo: train every kind of model on real chats, and print a sample of each one's output."""

import itertools
import re
import shlex
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

import tercet
from tercet import storage
from tercet.errors import TrainingAbortedError
from tercet.lm.names import ENGLISH_BASE, ENGLISH_DECODER, ENGLISH_ENCODER, SCRATCH_BASES
from tercet.progress import logger
from tercet.settings import CommonSettings, Settings, copy_setting, define_setting

_TIME_FRACTIONS = {"chat": 0.3, "space": 0.48, "concepts": 0.08, "thinking": 0.14}
_RETRY_TIME_SCALE = 3
# In seconds of training, a network this small takes hundreds of steps where the default size takes a dozen.
_NETWORK_SIZE: dict[str, Any] = {"width": 128, "context_layers": 1, "denoiser_layers": 2}
# A brief training needs conservative sampling: a likely concept, and the nearest of many likely sentences.
_SAMPLING: dict[str, Any] = {"initial_noise": 0.1, "guidance": 2, "temperature": 0.5, "fidelity": 0.6, "drafts": 32}
_WORDS = ("pizza", "guitar", "sister", "happy", "monday", "chemistry")
_QUESTIONS = ("Hi! What are you studying?", "What do you like to do for fun?", "Have you seen any good movies lately?")
_CONTEXTS = (
    ["I love music.", "I listen to a lot of rock."],
    ["I have a big test tomorrow.", "I need to study."],
    ["I am so hungry.", "I want some pizza."],
)
_STORY_PROMPT = ["I saw a movie last night."]
_MOODS = {
    "happy": ["It was wonderful.", "I loved it."],
    "unhappy": ["It was terrible.", "I hated it.", "It was so bad."],
}
_MAX_TURN_CHARS = 160
_PLAIN_SENTENCE = re.compile(r"[A-Z][a-z']*,?(?: (?:[A-Za-z][a-z']+|[aI]),?){2,15}[.!]")
_CHAT_WORD = re.compile(r"\b(?:haha\w*|lol|idk|im|dont|thats|you\w*|yeah|oh|chat\w*)\b", re.IGNORECASE)
_NEXT_STEPS = """
Now on your own text:
  tercet words train notes.txt -o my-words && tercet words similar my-words coffee
  tercet chat train chats.jsonl -o my-bot --minutes 30 && tercet chat talk my-bot
  tercet concepts space stories.txt -o my-space --minutes 30
  tercet think train stories.txt --space my-space -o my-thinker --minutes 30
  tercet think generate my-thinker "It was late. The phone rang."
"""


@dataclass(frozen=True, kw_only=True)
class DemoSettings(Settings):
    minutes: float = define_setting(6.5, "Wall-clock budget for training.", exclusive_minimum=0)
    base: str = define_setting(ENGLISH_BASE, "Base of the chat model: a hub name or a directory.")
    encoder: str = define_setting(ENGLISH_ENCODER, "Sentence encoder: a hub name or a directory.")
    decoder: str = define_setting(ENGLISH_DECODER, "Base of the concept decoder: a hub name or a directory.")
    precision: str = copy_setting(CommonSettings, "precision")
    seed: int = copy_setting(CommonSettings, "seed")
    device: str = copy_setting(CommonSettings, "device")


def run_demo(output: storage.PathLike, settings: DemoSettings, force: bool = False) -> None:
    """Save `words`, `chat`, `space`, `concepts` and `thinking` in `output`. Without `force`, reuse those present."""
    directories = {name: Path(output, name) for name in ("words", *_TIME_FRACTIONS)}
    untrained = {name for name, directory in directories.items() if force or not storage.is_model(directory)}
    for name in untrained:
        storage.check_destination(directories[name], force)
    if len(untrained) < len(directories):
        logger.info(f"Reusing the models in {output}. Pass --force to train them again.")
    _fetch_models(settings, untrained)
    chats = _read_chats()
    print(f"Training on {len(chats):,} real chats (the Chit-Chat Challenge, BYU PCC lab).", flush=True)
    with tempfile.TemporaryDirectory() as temporary_directory:
        dialogues, passages = Path(temporary_directory, "dialogues.jsonl"), Path(temporary_directory, "passages.jsonl")
        encode_lines = msgspec.json.Encoder().encode_lines
        dialogues.write_bytes(encode_lines([{"turns": turns} for turns in _extract_dialogues(chats)]))
        passages.write_bytes(encode_lines([{"sentences": sentences} for sentences in _extract_passages(chats)]))
        _show_words(chats, directories["words"], settings, "words" in untrained)
        _show_chat(dialogues, directories["chat"], settings, "chat" in untrained)
        _show_concepts(passages, directories, settings, untrained)
        _show_thinking(passages, directories, settings, untrained)
    model_arguments = shlex.join(str(directories[name]) for name in ("chat", "thinking", "words"))
    print(
        f"{_NEXT_STEPS}\nThe demo's models are in {output}. To try them in a browser:\n  tercet serve {model_arguments}"
    )


def _fetch_models(settings: DemoSettings, untrained: set[str]) -> None:
    """Download first, so that an unreachable hub fails immediately and downloads use none of the time budget."""
    from tercet.lm.devices import select_device
    from tercet.lm.encoder import load_encoder
    from tercet.lm.model import LanguageModel

    select_device(settings.device)
    for model, name, flag in (("chat", settings.base, "--base"), ("space", settings.decoder, "--decoder")):
        if model in untrained and name not in SCRATCH_BASES:
            logger.info(f"Fetching {name}.")
            LanguageModel.load_pretrained(name, select_device("cpu"), flag)
    if "space" in untrained:
        logger.info(f"Fetching {settings.encoder}.")
        load_encoder(settings.encoder, select_device("cpu"))


def _read_chats() -> list[list[str]]:
    import chitchat_dataset

    chats = msgspec.json.decode(Path(chitchat_dataset.__file__).with_name("dataset.json").read_bytes()).values()
    return [
        [" ".join(_normalize_message(part["text"]) for part in turn) for turn in chat["messages"]] for chat in chats
    ]


def _normalize_message(message: str) -> str:
    message = " ".join(message.split())
    return message[:1].upper() + message[1:] + ("." if message[-1:].isalnum() else "")


def _extract_dialogues(chats: list[list[str]]) -> list[list[str]]:
    """Return the runs of three or more short ASCII turns, which a brief training learns best."""
    plain_turn = re.compile(rf"[A-Za-z0-9 ,.!?'’-]{{2,{_MAX_TURN_CHARS}}}")
    dialogues: list[list[str]] = []
    for chat in chats:
        dialogues.append([])
        for turn in chat:
            if plain_turn.fullmatch(turn):
                dialogues[-1].append(turn)
            else:
                dialogues.append([])
    return [dialogue for dialogue in dialogues if len(dialogue) >= 3]


def _extract_passages(chats: list[list[str]]) -> list[list[str]]:
    """Return the runs of three or more plain statements within a turn, most of which narrate or describe."""

    def is_plain(sentence: str) -> bool:
        return bool(_PLAIN_SENTENCE.fullmatch(sentence)) and not _CHAT_WORD.search(sentence)

    turns = (re.split(r"(?<=[.!?]) ", turn.replace("’", "'")) for chat in chats for turn in chat)
    runs = (list(run) for turn in turns for is_plain_run, run in itertools.groupby(turn, is_plain) if is_plain_run)
    return [run for run in runs if len(run) >= 3]


def _show_words(chats: list[list[str]], directory: Path, settings: DemoSettings, should_train: bool) -> None:
    print("\n1. Words: the nearest neighbours of a word", flush=True)
    if should_train:
        tercet.WordVectors.train(map(" ".join, chats), epochs=15, min_count=10, seed=settings.seed).save(
            directory, force=True
        )
    vectors = tercet.WordVectors.load(directory)
    for word in _WORDS:
        print(f"  {word:<10} {', '.join(neighbour.word for neighbour in vectors.similar(word, top=6))}", flush=True)


def _get_training_options(settings: DemoSettings, model: str) -> dict[str, Any]:
    shared = {name: getattr(settings, name) for name in ("precision", "seed", "device")}
    return shared | {"minutes": _TIME_FRACTIONS[model] * settings.minutes}


def _train_new_network(
    train: Callable[..., object], passages: Path, directories: dict[str, Path], settings: DemoSettings, model: str
) -> None:
    """On a slow machine, loading and encoding leave too few steps to learn anything, so retry with a longer budget."""
    options = _get_training_options(settings, model) | _NETWORK_SIZE | {"space": directories["space"], "force": True}
    try:
        train(passages, directories[model], **options)
    except TrainingAbortedError:
        minutes = _RETRY_TIME_SCALE * _TIME_FRACTIONS[model] * settings.minutes
        logger.warning(
            f"The {model} model did not learn in its time budget. Training again, for {minutes:.1f} minutes."
        )
        train(passages, directories[model], **options | {"minutes": minutes})


def _get_inference_precision(settings: DemoSettings) -> str:
    return "float32" if settings.precision == "float32" else "auto"


def _show_chat(dialogues: Path, directory: Path, settings: DemoSettings, should_train: bool) -> None:
    print("\n2. Chat: replies, ranked by how well each explains the question (MMI)", flush=True)
    if should_train:
        tercet.train_chat(
            dialogues, directory, force=True, base=settings.base, **_get_training_options(settings, "chat")
        )
    bot = tercet.ChatModel.load(directory, device=settings.device, precision=_get_inference_precision(settings))
    for question in _QUESTIONS:
        print(f"  {question}")
        print(f"    → {bot.reply([question], seed=settings.seed).text}", flush=True)


def _show_concepts(passages: Path, directories: dict[str, Path], settings: DemoSettings, untrained: set[str]) -> None:
    print("\n3. Concepts: the next sentence, predicted as a vector and then decoded", flush=True)
    if "space" in untrained:
        options: dict[str, Any] = _get_training_options(settings, "space") | {
            "encoder": settings.encoder,
            "decoder": settings.decoder,
        }
        tercet.train_space(passages, directories["space"], force=True, **options)
    if untrained & {"space", "concepts"}:
        _train_new_network(tercet.train_concepts, passages, directories, settings, "concepts")
    model = tercet.ConceptModel.load(directories["concepts"], settings.device)
    for context in _CONTEXTS:
        [sentence] = model.generate(context, seed=settings.seed, **_SAMPLING)
        print(f"  {' '.join(context)}\n    → {sentence}", flush=True)


def _show_thinking(passages: Path, directories: dict[str, Path], settings: DemoSettings, untrained: set[str]) -> None:
    print("\n4. Thinking: one plan, steered two ways, and only then decoded", flush=True)
    if untrained & {"space", "thinking"}:
        _train_new_network(tercet.train_thinker, passages, directories, settings, "thinking")
    thinker = tercet.Thinker.load(directories["thinking"], settings.device, _get_inference_precision(settings))
    print(f"  {' '.join(_STORY_PROMPT)}")
    for mood, opposite in itertools.permutations(_MOODS):
        steering: dict[str, Any] = {"strength": 5, "toward": _MOODS[mood], "away": _MOODS[opposite]}
        story = thinker.generate(_STORY_PROMPT, sentences=2, seed=settings.seed, **steering, **_SAMPLING)
        print(f"    {mood + ':':<8} {' '.join(story)}", flush=True)
