"""Replies to twenty held-out Korean questions, for inspection."""

import tercet
from benchmarks.harness import parse_arguments
from tercet.chat.evaluate import read_cases


def main():
    options = parse_arguments(__doc__, model="models/chat-korean")
    cases = read_cases(options.model + "-unseen.jsonl", limit=20)
    chat = tercet.ChatModel.load(options.model)
    replies = [reply.text for reply in chat.reply_batch([case.context for case in cases])]
    for case, reply in zip(cases, replies, strict=True):
        print(f"  {case.context[-1]} → {reply}")
    print(f"{len(set(replies))} distinct")


if __name__ == "__main__":
    main()
