"""The reward gain of one sample after policy gradient, against that of best-of-16, on held-out histories."""

import numpy as np

import tercet
from benchmarks.harness import parse_arguments
from tercet.chat.evaluate import normalize_for_scoring
from tercet.chat.train.settings import ChatSettings
from tercet.corpus.training_data import iter_training_dialogues
from tercet.metrics.ngrams import compute_distinct_fraction, is_parroting


def main():
    options = parse_arguments(
        __doc__, before="models/chat15", after=["models/reinforced", "models/parrot"], histories=120
    )
    dialogues = list(iter_training_dialogues(options.data / "dialogue/valid.jsonl.gz", ChatSettings()))
    histories = [
        dialogue.turns[: 1 + index % (len(dialogue.turns) - 1)][-3:]
        for index, dialogue in enumerate(dialogues[:: len(dialogues) // options.histories])
    ]
    reference = tercet.ChatModel.load(options.before)
    # The repetition guard is disabled, so that only the policy is measured.
    replies = reference.reply_batch(histories, repetition_guard=False, pruning=False)
    rewards = [[candidate.backward for candidate in reply.candidates] for reply in replies]
    mean_reward, best_reward = np.mean(list(map(np.mean, rewards))), np.mean(list(map(max, rewards)))

    def print_results(name, texts, reward):
        words = [normalize_for_scoring(text).split() for text in texts]
        parroting = np.mean([is_parroting(text, turns[-1]) for text, turns in zip(texts, histories, strict=True)])
        gain = reward - mean_reward
        print(
            f"{name}: reward {gain:+.2f} ({gain / (best_reward - mean_reward):.0%} of best-of-16's gain), "
            f"Dist-2 {compute_distinct_fraction(words, 2):.3f}, parroting {parroting:.1%}, "
            f"{np.mean(list(map(len, words))):.1f} words"
        )
        for turns, text in list(zip(histories, texts, strict=True))[:4]:
            print(f"    {turns[-1]} → {text}")

    best_texts = [max(reply.candidates, key=lambda candidate: candidate.backward).text for reply in replies]
    print_results("best of 16", best_texts, best_reward)
    for name in [options.before, *options.after]:
        model = reference if name == options.before else tercet.ChatModel.load(name)
        samples = model.reply_batch(histories, decode="sample", repetition_guard=False, seed=10_000)
        texts = [reply.text for reply in samples]
        scores = [reference.backward_scores(turns, [text]) for turns, text in zip(histories, texts, strict=True)]
        print_results(name, texts, np.mean(scores))


if __name__ == "__main__":
    main()
