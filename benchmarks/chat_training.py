"""Training speed, as the held-out reply loss that each trainer reaches within its time budget.

`previous`: `chat train` against the same command of an earlier commit. `bases`: each base with the same budget.
`peft`: the forward model only, against transformers' Trainer with PEFT, with the same budget, examples, LoRA rank and
schedule. Only Tercet's budget includes tokenization and validation. `--peer-factors 3` triples the Trainer's.
"""

import io
import itertools
import subprocess
import tarfile
import time

import numpy as np
import peft
import torch
import transformers

import tercet
from benchmarks.chat_loss import measure_reply_loss
from benchmarks.harness import SCRATCH_DIRECTORY, TERCET_COMMAND, measure_process, parse_arguments, time_call
from tercet.chat.layout import ChatLayout
from tercet.chat.train.saving import Direction, collect_tensors, save_directions
from tercet.chat.train.settings import DEFAULT_LORA_RANK, ChatSettings
from tercet.chat.train.stages import ChatStageBuilder
from tercet.corpus.sampling import iter_spaced_indices
from tercet.corpus.training_data import iter_training_dialogues
from tercet.lm.model import LanguageModel
from tercet.lm.names import ENGLISH_BASE, LARGE_ENGLISH_BASE
from tercet.lm.precision import choose_precision
from tercet.training.bases import load_base
from tercet.training.checkpoint import CheckpointStore
from tercet.training.run import TrainingRun

CPU = torch.device("cpu")
PACKED_TOKENS = 256
MODEL_DIRECTORY = SCRATCH_DIRECTORY / "chat-training"


def train_with_tercet(name, dialogues, seconds):
    """Return the duration and the model.

    The duration covers everything after loading: tokenization, weight packing, validation and the frequency bias.
    """
    base, settings = load_base(name, [], CPU), ChatSettings(minutes=seconds / 60, device="cpu")
    with TrainingRun(SCRATCH_DIRECTORY / "unused", "chat", settings, force=True) as run:
        run.record_choices({"lora": DEFAULT_LORA_RANK, "uses_template": True})
        run.budget.reserve_seconds(-1.0)  # releases the default reserve: no loss plot or manifest is written
        layout, validation = ChatLayout.from_model(base.model), dialogues[::20]
        training = [dialogue for index, dialogue in enumerate(dialogues) if index % 20]
        builder = ChatStageBuilder(run, base, layout, lambda _: training, validation, settings)
        builder.fit_forward(1.0)
        elapsed_seconds = run.budget.elapsed_seconds
        CheckpointStore(run.output).get_file("forward").unlink()
    save_directions(MODEL_DIRECTORY, base.model, {"forward": Direction(builder.layout, builder.collect_tensors({}))})
    return elapsed_seconds, tercet.ChatModel.load(MODEL_DIRECTORY / "forward", device="cpu")


class TimeLimitCallback(transformers.TrainerCallback):
    """Tercet's schedule: warm up over 3% of `seconds`, decay linearly, then stop."""

    def __init__(self, seconds):
        self.seconds, self.start_time = seconds, None

    def on_step_begin(self, args, state, control, optimizer, **_):
        self.start_time = self.start_time or time.monotonic()
        fraction = (time.monotonic() - self.start_time) / self.seconds
        for group in optimizer.param_groups:
            group["lr"] = args.learning_rate * min(0.1 + fraction / 0.03, 1, max(1 - fraction, 0) / 0.97)

    def on_step_end(self, args, state, control, **_):
        control.should_training_stop = time.monotonic() - self.start_time > self.seconds


def train_with_peft(name, dialogues, learning_rate, seconds=None):
    """Return the duration, excluding tokenization, and the step count. Without `seconds`, train for one epoch.

    The Trainer receives Tercet's examples, packed without padding. It uses the faster precision, and computes logits
    only for the scored tokens.
    """
    model = LanguageModel.load_pretrained(name, CPU)
    layout = ChatLayout.from_model(model).adapt_for_training()
    examples, batches = layout.build_examples(dialogues, ChatSettings.window), [[]]
    for index in np.random.default_rng(0).permutation(len(examples)):
        example = examples[index]
        if sum(len(row["input_ids"]) for row in batches[-1]) + len(example) / 2 > PACKED_TOKENS:
            batches.append([])
        labels = np.where(example.is_scored, example.tokens, -100).tolist()
        batches[-1].append({"input_ids": example.tokens, "labels": labels})
    torch.manual_seed(0)
    config = peft.LoraConfig(r=DEFAULT_LORA_RANK, lora_alpha=DEFAULT_LORA_RANK, target_modules="all-linear")
    network, collator = peft.get_peft_model(model.network, config), transformers.DataCollatorWithFlattening()

    def collate_batch(batch):
        inputs = collator(batch[0])
        [positions] = torch.nonzero(inputs["labels"][0, 1:] != -100, as_tuple=True)
        targets = inputs["labels"][:, positions + 1]
        return inputs | {"use_cache": False, "logits_to_keep": positions, "shift_labels": targets}

    trainer = transformers.Trainer(
        network,
        transformers.TrainingArguments(
            SCRATCH_DIRECTORY / "trainer",
            per_device_train_batch_size=1,
            num_train_epochs=1,
            learning_rate=learning_rate,
            adam_beta2=0.95,
            bf16=choose_precision(CPU) == "bfloat16",
            use_cpu=True,
            save_strategy="no",
            disable_tqdm=True,
            remove_unused_columns=False,
        ),
        data_collator=collate_batch,
        train_dataset=batches,
        callbacks=[TimeLimitCallback(seconds)] if seconds else [],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    elapsed_seconds, _ = time_call(trainer.train)
    model.network = network.merge_and_unload()
    save_directions(MODEL_DIRECTORY, model, {"forward": Direction(layout, collect_tensors(model.network))})
    return elapsed_seconds, trainer.state.global_step


def train_with_commit(commit, file, minutes):
    """Return the command's duration and the model's directory. Without `commit`, run the working tree."""
    directory, environment = f"models/chat-{commit or 'current'}", {}
    if commit:
        archive = subprocess.run(["git", "archive", commit, "src"], check=True, capture_output=True).stdout
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(SCRATCH_DIRECTORY / commit, filter="data")
        environment = {"PYTHONPATH": str(SCRATCH_DIRECTORY / commit / "src")}
    command = [*TERCET_COMMAND, "chat", "train", file, "-o", directory, "--minutes", minutes, "--force"]
    return measure_process(command, **environment).seconds, directory


def main():
    options = parse_arguments(
        __doc__,
        parts=["previous", "peft"],
        commit="8161fc4",
        seconds=60,
        peer_factors=[1.0],
        learning_rates=[1e-3, 2e-3, 4e-3],
        bases=[ENGLISH_BASE, LARGE_ENGLISH_BASE],
        dialogues=80,
    )
    files = [options.data / f"dialogue/{name}.jsonl.gz" for name in ("train", "valid")]
    training, validation = (list(iter_training_dialogues(file, ChatSettings())) for file in files)
    validation = [validation[index] for index in iter_spaced_indices(len(validation), options.dialogues)]

    def print_loss(name, seconds, chat):
        print(f"{name}: {seconds:.0f} s, loss {measure_reply_loss(chat, validation):.3f}")

    if "previous" in options.parts:
        for commit, minutes in ((options.commit, 12), (None, 3)):
            seconds, directory = train_with_commit(commit, files[0], minutes)
            print_loss(f"{commit or 'This version'}, --minutes {minutes}", seconds, tercet.load(directory))
    if "peft" in options.parts:
        print_loss("Tercet", *train_with_tercet(ENGLISH_BASE, training, options.seconds))
        for factor, learning_rate in itertools.product(options.peer_factors, options.learning_rates):
            seconds, steps = train_with_peft(ENGLISH_BASE, training, learning_rate, factor * options.seconds)
            chat = tercet.ChatModel.load(MODEL_DIRECTORY / "forward")
            print_loss(f"Trainer with PEFT at {learning_rate:g}, {steps} steps", seconds, chat)
    if "bases" in options.parts:
        for name in options.bases:
            print_loss(name, *train_with_tercet(name, training, options.seconds))


if __name__ == "__main__":
    main()
