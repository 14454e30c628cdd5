"""Training and generation throughput of each model on a device, and the throughput of reading and tokenization."""

import functools
import json

import torch

import tercet
from benchmarks.harness import SCRATCH_DIRECTORY, measure_median_seconds, parse_arguments, time_call
from benchmarks.passage_metrics import read_stories
from tercet.chat.layout import ChatLayout
from tercet.chat.train.settings import ChatSettings
from tercet.corpus.training_data import iter_training_dialogues
from tercet.lm.devices import select_device
from tercet.lm.model import LanguageModel
from tercet.lm.names import SCORING_MODEL

MODEL_NAMES = ["chat", "space", "concepts", "thinker"]
CHAT, SPACE, CONCEPTS, THINKER = (SCRATCH_DIRECTORY / f"throughput-{name}" for name in MODEL_NAMES)


def print_training_rate(directory, stage, items_per_epoch, unit, parameter_count=None):
    """Print the rate after the first 10% of the stage's metrics records, which include the warm-up."""
    lines = (directory / "metrics.jsonl").read_text().splitlines()
    records = [record for record in map(json.loads, lines) if record["stage"] == stage]
    first, last = records[len(records) // 10], records[-1]
    rate = items_per_epoch * (last["epoch"] - first["epoch"]) / (last["seconds"] - first["seconds"])
    size = f", {parameter_count / 1e6:.0f}M parameters" if parameter_count else ""
    print(f"training {stage}{size}: {rate:,.0f} {unit} per second")


def measure_training(options):
    dialogue_file, story_file = options.data / "dialogue/train.jsonl.gz", options.data / "stories/train.jsonl.gz"
    common_options = {"minutes": options.minutes, "device": options.device, "force": True}
    if "chat" in options.train:
        read_seconds, dialogues = time_call(lambda: list(iter_training_dialogues(dialogue_file, ChatSettings())))
        model = LanguageModel.load_pretrained(options.base, select_device("cpu"))
        layout = ChatLayout.from_model(model).adapt_for_training()
        tokenize_seconds, examples = time_call(layout.build_examples, dialogues, ChatSettings.window)
        token_count = sum(map(len, examples))
        print(
            f"reading: {token_count / read_seconds:,.0f} tokens per second; "
            f"tokenizing a shard: {token_count / tokenize_seconds:,.0f}"
        )
        tercet.train_chat(dialogue_file, CHAT, base=options.base, valid=str(dialogue_file), **common_options)
        print_training_rate(CHAT, "forward", token_count, "tokens", model.network.num_parameters())
    if "space" in options.train:
        data = tercet.train_space(story_file, SPACE, **common_options).data
        print_training_rate(SPACE, "decoder", data["sentences_encoded"], "sentences")
    if "concepts" in options.train:
        for size in options.sizes:
            data = tercet.train_concepts(story_file, CONCEPTS, space=SPACE, size=size, **common_options).data
            print_training_rate(CONCEPTS, "two-tower", data["sentences_encoded"], "concepts", data["weights"])
    if "thinker" in options.train:
        data = tercet.train_thinker(story_file, THINKER, space=SPACE, **common_options).data
        print_training_rate(THINKER, "planner", data["sentences_encoded"], "concepts", data["weights"])
        print_training_rate(THINKER, "speaker", data["sentences_encoded"], "sentences")  # the decoder's stage name


def measure_generation(device, stories):
    def measure_job(name, process_batch, inputs):
        latency = measure_median_seconds(lambda item: process_batch([item]), inputs[:6])
        rate = len(inputs) / time_call(process_batch, inputs)[0]
        print(f"{device}, {name}: one in {latency:.3f} s, {rate:,.1f} per second in a batch")

    chat, space, concepts, thinker = (tercet.load(path, device=device) for path in (CHAT, SPACE, CONCEPTS, THINKER))
    openings, sentences = [story[:1] for story in stories], [sentence for story in stories for sentence in story]
    reply_batch = functools.partial(chat.reply_batch, min_tokens=20, max_tokens=20)
    measure_job("replies of 20 tokens by MMI", reply_batch, [story[:4] for story in stories[:32]])
    measure_job("sampled replies of 20 tokens", functools.partial(reply_batch, decode="sample"), openings[:256])
    measure_job("sentences encoded", space.encode, sentences)
    measure_job("semantic embeddings decoded", space.decode, space.encode(sentences[:512])[:, : space.meaning_width])
    measure_job("next sentences", concepts.predict, openings[:256])
    measure_job("stories of four sentences", functools.partial(thinker.generate_batch, sentences=4), openings[:48])


def main():
    options = parse_arguments(
        __doc__, device="auto", minutes=1.5, base=SCORING_MODEL, sizes=["small"], train=MODEL_NAMES, generate=["auto"]
    )
    if select_device(options.device).type == "cuda":
        print(torch.cuda.get_device_name())
    measure_training(options)
    for device in options.generate:
        measure_generation(device, read_stories(options.data, 0, 1000))


if __name__ == "__main__":
    main()
