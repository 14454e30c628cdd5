"""`--from` with a tenth more messages and a fifth of the time, against a fresh training on all of them.

With `--minutes 0`, each training completes its epochs instead, and `--fraction` of the chats keeps that affordable.
"""

from pathlib import Path

import numpy as np

import tercet
from benchmarks.chat_senders import list_exchanges, read_chats, split_chats, train_bot
from benchmarks.harness import parse_arguments
from benchmarks.passage_metrics import BootstrapMean


def compute_loss(directory, exchanges):
    """Return the nats per character of the replies, since two new models have different tokenizers."""
    bot = tercet.load(directory)
    losses = [-bot.score_replies(history, [reply])[0] for history, reply in exchanges]
    return BootstrapMean(losses, np.array([len(reply) for _, reply in exchanges]))


def main():
    options = parse_arguments(
        __doc__, models="models/personal", sender=0, minutes=10.0, replies=300, base="", fraction=1.0
    )
    chats, test_chats = split_chats(read_chats(options.sender))
    chats, minutes, base = split_chats(chats, 1 - options.fraction)[1], options.minutes or None, options.base or None
    fresh = Path(options.models, f"sender-{options.sender}")
    old, continued = Path(f"{fresh}-old"), Path(f"{fresh}-continued")
    manifests = {
        fresh: train_bot(chats, fresh, minutes, base=base),
        old: train_bot(split_chats(chats, 10 / 11)[0], old, minutes, base=base),
        continued: train_bot(chats, continued, minutes and minutes / 5, from_model=old),
    }
    exchanges = list_exchanges(test_chats[1::2])[: options.replies]
    losses = {directory: compute_loss(directory, exchanges) for directory in manifests}
    for directory, loss in losses.items():
        results = manifests[directory].results
        print(
            f"{directory.name}: {results['seconds']:.0f} s, {results['forward']['steps']} steps, "
            f"of which {results['report']['seconds']:.0f} s for the report; "
            f"loss {float(loss):.3f}, {loss.format_ratio(losses[fresh], '.3f')} of the fresh model's"
        )


if __name__ == "__main__":
    main()
