"""For each --minutes: the command's duration, held-out reply perplexity against the untuned base's, and replies."""

import collections
import json
import math
from pathlib import Path

import chitchat_dataset

import tercet
from benchmarks.chat_loss import measure_reply_loss
from benchmarks.harness import SCRATCH_DIRECTORY, TERCET_COMMAND, measure_process, parse_arguments
from tercet.chat.train.settings import ChatSettings
from tercet.corpus.sampling import iter_spaced_indices
from tercet.corpus.training_data import iter_training_dialogues

IDENTITY_QUESTIONS = [
    "Who are you?",
    "What do you do for a living?",
    "Hi! What are you studying?",
    "Tell me about you.",
]
HELD_OUT_TURN_COUNT = 8  # per validation chat of the "person" corpus


def write_person_files():
    """Write training and validation chats of the demo data's most frequent sender, whose turns alone are trained."""
    chats = json.loads(Path(chitchat_dataset.__file__).with_name("dataset.json").read_bytes())
    chats = [chat["messages"] for chat in chats.values()]
    [(person, _)] = collections.Counter(turn[0]["sender"] for chat in chats for turn in chat).most_common(1)
    records = [
        {
            "turns": [" ".join(message["text"] for message in turn) for turn in chat],
            "weights": [int(turn[0]["sender"] == person) for turn in chat],
        }
        for chat in chats
        if any(turn[0]["sender"] == person for turn in chat[1:])
    ]
    held_out = [{key: values[:HELD_OUT_TURN_COUNT] for key, values in record.items()} for record in records[::8]]
    del records[::8]
    for name, rows in (("train", records), ("valid", held_out)):
        (SCRATCH_DIRECTORY / f"person-{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return SCRATCH_DIRECTORY / "person-train.jsonl", SCRATCH_DIRECTORY / "person-valid.jsonl"


def build_histories(dialogues):
    """Return the identity questions, and 16 prefixes of `dialogues` that each end before a trained turn."""
    histories = [[question] for question in IDENTITY_QUESTIONS]
    for index, dialogue in enumerate(dialogues[:: len(dialogues) // 16][:16]):
        ends = [end for end, is_trained in enumerate(dialogue.is_trained) if end and is_trained]
        histories.append(dialogue.turns[: ends[min(index % 2, len(ends) - 1)]])
    return histories


def main():
    options = parse_arguments(__doc__, corpora=["dialogue", "person"], minutes=[1, 2, 5, 15], dialogues=40)
    for corpus in options.corpora:
        files = [options.data / f"dialogue/{name}.jsonl.gz" for name in ("train", "valid")]
        training_file, validation_file = files if corpus == "dialogue" else write_person_files()
        dialogues = list(iter_training_dialogues(validation_file, ChatSettings()))
        dialogues = [dialogues[index] for index in iter_spaced_indices(len(dialogues), options.dialogues)]
        histories, base_losses = build_histories(dialogues), {}
        for minutes in options.minutes:
            directory = f"models/chat-{corpus}-{minutes}"
            flags = ["-o", directory, "--minutes", minutes, "--force", "--json"]
            process = measure_process([*TERCET_COMMAND, "chat", "train", training_file, *flags])
            manifest, chat = json.loads(process.output), tercet.ChatModel.load(directory)
            base = manifest["settings"]["base"]
            if base not in base_losses:
                base_losses[base] = measure_reply_loss(tercet.ChatModel.load(base), dialogues)
            loss = measure_reply_loss(chat, dialogues)
            print(f"{corpus}, --minutes {minutes}: {process.seconds:.1f} s, {manifest['results']}")
            print(f"  perplexity {math.exp(loss):.2f}, against {math.exp(base_losses[base]):.2f} for the untuned base")
            for history, reply in zip(histories, chat.reply_batch(histories), strict=True):
                print(f"    {history[-1][-70:]} → {reply.text}")


if __name__ == "__main__":
    main()
