"""Held-out reply loss, computed identically for every model and layout."""

from tercet.chat.train.settings import ChatSettings
from tercet.corpus.dialogues import Dialogue


def measure_reply_loss(chat, dialogues):
    """Return the nats per token of the trained turns and their end tokens, each scored in the assistant's role."""
    single_role_dialogues = [
        Dialogue(
            dialogue.turns,
            [float(is_trained and index % 2 == parity) for index, is_trained in enumerate(dialogue.is_trained)],
        )
        for dialogue in dialogues
        for parity in (0, 1)
    ]
    examples = chat.layout.build_examples(single_role_dialogues, ChatSettings.window)
    return -sum(chat.engine.compute_log_probs(examples)) / sum(example.scored_count for example in examples)
