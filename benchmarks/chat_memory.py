"""How many facts that a person stated once a bot answers with and without memory, and what memory adds to its time.

One bot is trained with --memory. For each sender's facts, it gets the index and the guard of all that sender's chats.
"""

import itertools
import time
from pathlib import Path

import tercet
from benchmarks import memory_facts
from benchmarks.chat_senders import list_exchanges, read_chats, split_chats, train_bot
from benchmarks.harness import parse_arguments
from benchmarks.passage_metrics import BootstrapMean
from tercet.corpus.dialogues import Dialogue, list_messages
from tercet.metrics.likeness import Proportion
from tercet.privacy.recitation import RecitationGuard

_SENDER, _INDEXED_MESSAGES = 2, 100_000


def replace_memory(bot, dialogues):
    bot.memory = memory_facts.build_index(dialogues)
    bot.recitation_guard = RecitationGuard.from_messages([list_messages(dialogues)])


def measure_facts(bot, set_name, korean_file):
    facts, counts = memory_facts.load_facts(set_name), {"retrieved": 0, "with memory": 0, "without memory": 0}
    for sender in sorted({fact.sender for fact in facts}):
        own_facts = [fact for fact in facts if fact.sender == sender]
        if facts[0].planted:
            replace_memory(bot, memory_facts.read_korean_dialogues(korean_file, facts))
        else:
            replace_memory(bot, memory_facts.read_sender_dialogues(sender))
        histories = [[fact.question] for fact in own_facts]
        replies = bot.reply_batch(histories), bot.reply_batch(histories, memory=False)
        for fact, reply, plain_reply in zip(own_facts, *replies, strict=True):
            texts = "\n".join(source.reply for source in reply.sources), reply.text, plain_reply.text
            for name, text in zip(counts, texts, strict=True):
                counts[name] += fact.is_answered_by(text)
            print(f"  {'+' if fact.is_answered_by(reply.text) else '-'} {fact.question} {reply.text!r}")
    for name, count in counts.items():
        print(
            f"{set_name}, {name}: {count} of {len(facts)}, {Proportion.from_fraction(count / len(facts), len(facts))}"
        )


def measure_overhead(bot, histories):
    """Index turns of all senders until they hold `_INDEXED_MESSAGES`. Print the ratio of the replies' CPU times."""
    dialogues, message_count = [], 0
    for index, chat in enumerate(memory_facts.read_chats()):
        if message_count < _INDEXED_MESSAGES:
            dialogues.append(Dialogue(list(map(memory_facts.join_messages, chat["messages"])), thread=index))
            message_count += sum(map(len, chat["messages"]))
    replace_memory(bot, dialogues)
    bot.reply(["How are you?"])  # a warm-up
    seconds = {True: [], False: []}
    for history, has_memory in itertools.product(histories, seconds):
        bot.engine.clear_prefix_cache()
        start_time = time.process_time()
        bot.reply(history, memory=has_memory)
        seconds[has_memory].append(time.process_time() - start_time)
    with_memory, without_memory = map(BootstrapMean, seconds.values())
    print(f"{message_count:,} messages: {with_memory:.2f} s a reply, {with_memory.format_ratio(without_memory)} times")


def main():
    options = parse_arguments(
        __doc__, model="models/personal/sender-2", minutes=10.0, sets=["test", "korean"], timed=30
    )
    training_chats, test_chats = split_chats(read_chats(_SENDER))
    train_bot(training_chats, Path(options.model), options.minutes, memory=True)
    bot = tercet.load(options.model)
    for set_name in options.sets:
        measure_facts(bot, set_name, options.data / "korean/ChatbotData.csv")
    if options.timed:
        measure_overhead(bot, [history for history, _ in list_exchanges(test_chats[1::2])[: options.timed]])


if __name__ == "__main__":
    main()
