"""Facts that a person stated once, each with a model-written question in other words, and how often search finds them.

An English fact is a turn of one of the three most talkative senders of the demo's chats. A Korean fact is a
model-written exchange, planted among those of ChatbotData.csv. Only the sets named "tuning" were used for tuning.

    python -m benchmarks.memory_facts test
    python -m benchmarks.memory_facts korean --korean ChatbotData.csv
"""

import argparse
import csv
import functools
import itertools
import statistics
import time
from collections import Counter
from pathlib import Path

import chitchat_dataset
import msgspec

from tercet.corpus.dialogues import Dialogue
from tercet.lm.names import ENGLISH_ENCODER
from tercet.metrics.ngrams import split_words
from tercet.retrieval.embedding import choose_encoder
from tercet.retrieval.exchanges import iter_exchanges
from tercet.retrieval.index import ExchangeIndex
from tercet.retrieval.reader import load_default_reader


class Fact(msgspec.Struct):
    set: str
    question: str
    answers: list[str]  # any one is accepted
    sender: int = 0  # rank by message count
    chat: int = 0  # index in the data set
    turn: int = 0  # index in the chat
    planted: list[str] | None = None  # a prompt and its reply

    def is_answered_by(self, text):
        """A Korean answer may be followed by a particle."""
        words = split_words(text.replace("'", " ").replace("’", " "))
        return any(word.startswith(a) if self.planted else word == a for word in words for a in self.answers)

    def get_statement(self):
        return self.planted[1] if self.planted else join_messages(read_chats()[self.chat]["messages"][self.turn])


def load_facts(set_name):
    lines = Path(__file__).with_suffix(".jsonl").read_bytes()
    return [fact for fact in msgspec.json.Decoder(Fact).decode_lines(lines) if fact.set == set_name]


@functools.cache
def read_chats():
    return list(chitchat_dataset.Dataset().values())


def join_messages(turn):
    return "\n".join(message["text"] for message in turn)


def read_sender_dialogues(rank):
    """Return the chats of the sender with that `rank`, in which their turns have weight 1."""
    counts = Counter(message["sender"] for chat in read_chats() for turn in chat["messages"] for message in turn)
    sender, dialogues = counts.most_common()[rank][0], []
    for index, chat in enumerate(read_chats()):
        turns = [turn for turn in chat["messages"] if turn]
        if any(weights := [float(turn[0]["sender"] == sender) for turn in turns]):
            dates = [turn[0]["timestamp"].removesuffix("Z") for turn in turns]
            dialogues.append(Dialogue(list(map(join_messages, turns)), weights, index, dates=dates))
    return dialogues


def read_korean_dialogues(file, facts):
    """The person says the column Q, which is in the first person, as the facts are; the column A is advice."""
    with Path(file).open(encoding="utf-8", newline="") as stream:
        rows = list(csv.DictReader(stream))
    pairs = [[previous["A"], row["Q"]] for previous, row in itertools.pairwise(rows)]
    return [Dialogue(turns, [0, 1], index) for index, turns in enumerate(pairs + [fact.planted for fact in facts])]


def build_index(dialogues):
    """Return an index with the default encoder and reader for the language of `dialogues`."""
    exchanges = list(iter_exchanges(dialogues))
    encoder = choose_encoder([exchange.reply for exchange in exchanges])
    return ExchangeIndex.build(exchanges, encoder, load_default_reader() if encoder == ENGLISH_ENCODER else None)


def measure_retrieval(facts, korean_file):
    ranks, seconds, answer_count = [], [], 0
    for sender in sorted({fact.sender for fact in facts}):
        dialogues = read_korean_dialogues(korean_file, facts) if facts[0].planted else read_sender_dialogues(sender)
        index = build_index(dialogues)
        for fact in (fact for fact in facts if fact.sender == sender):
            answer = index.find_answer(fact.question)
            answer_count += bool(answer and fact.is_answered_by(answer.quotes[-1]))
            start_time = time.process_time()
            sources = index.search(fact.question)
            seconds.append(time.process_time() - start_time)
            is_hit = [source.reply in fact.get_statement() and fact.is_answered_by(source.reply) for source in sources]
            ranks.append(is_hit.index(True) + 1 if any(is_hit) else None)
    print(f"Of {len(facts)} facts, {ranks.count(1)} are first, and {sum(map(bool, ranks))} in the first three.")
    print(f"The shortest quote has the fact for {answer_count}.")
    print(f"A search takes {1000 * statistics.median(seconds):.0f} ms of CPU time, at the median.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", choices=["tuning", "test", "korean-tuning", "korean"])
    parser.add_argument("--korean", help="ChatbotData.csv")
    arguments = parser.parse_args()
    measure_retrieval(load_facts(arguments.set), arguments.korean)
