"""A GGUF export in llama.cpp and in Ollama, against Tercet: tokenization, and greedy replies to chat requests."""

import csv
import gzip
import itertools
import json
import os

import tercet
from benchmarks.harness import SCRATCH_DIRECTORY, parse_arguments
from benchmarks.peer_servers import start_llama_server, start_ollama

LINE_COUNT, HISTORY_COUNT, REPLY_TOKENS = 1000, 20, 40
NO_GUARDS = {"repetition_guard": False, "offensive_guard": False, "recitation_guard": False}


def read_dialogues(data):
    with gzip.open(data / "dialogue/valid.jsonl.gz", "rt", encoding="utf-8") as stream:
        return [json.loads(line)["turns"] for line in stream]


def read_mixed_lines(data):
    """Return equal numbers of English turns, Korean turns, Korean prose, and lines in both languages."""
    english = (turn for turns in read_dialogues(data) for turn in turns)
    with (
        (data / "korean/ChatbotData.csv").open(encoding="utf-8") as table,
        gzip.open(data / "korean/kowiki.txt.gz", "rt", encoding="utf-8") as prose,
    ):
        korean = (row["Q"] for row in itertools.islice(csv.DictReader(table), 0, None, 20))
        paragraphs = (line.strip()[:200] for line in prose if line.strip())
        return [
            line
            for _ in range(LINE_COUNT // 4)
            for line in (next(english), next(korean), next(paragraphs), f"{next(korean)} {next(english)}")
        ]


def select_histories(chat, dialogues):
    """Return histories of 1, 3 and 5 turns that fit the window, since each program truncates in its own way."""
    histories = (turns[:count] for turns, count in zip(dialogues, itertools.cycle((1, 3, 5))) if len(turns) > count)
    complete = (turns for turns in histories if chat.layout.build_prompt(turns, chat.window - REPLY_TOKENS)[1] == turns)
    return list(itertools.islice(complete, HISTORY_COUNT))


def build_messages(turns):
    return [{"role": role, "content": turn} for role, turn in zip(itertools.cycle(("user", "assistant")), turns)]


def tokenize_in_ollama(server, lines, layout, options):
    """Ollama has no tokenizer endpoint, but a completion's `context` holds its complete prompt's tokens."""
    separator = layout.template.end_token
    prompt = "".join(line + separator for line in lines)
    options = options | {"num_predict": 1}
    tokens = server.request_json(
        "/api/generate", model="bot", prompt=prompt, template="{{ .Prompt }}", stream=False, options=options
    )["context"]
    groups = itertools.groupby(tokens, lambda token: token == layout.end_token)
    return [list(group) for is_separator, group in groups if not is_separator][: len(lines)]


def request_llama_reply(server, turns):
    """Return the reply and the prompt's token count."""
    response = server.request_json(
        "/v1/chat/completions", messages=build_messages(turns), temperature=0, max_tokens=REPLY_TOKENS
    )
    return response["choices"][0]["message"]["content"].strip(), response["usage"]["prompt_tokens"]


def request_ollama_reply(server, turns, options):
    options = options | {"temperature": 0, "num_predict": REPLY_TOKENS}
    response = server.request_json(
        "/api/chat", model="bot", messages=build_messages(turns), stream=False, options=options
    )
    return response["message"]["content"].strip(), response["prompt_eval_count"]


def print_agreement(title, actual, expected):
    mismatches = [pair for pair in zip(actual, expected, strict=True) if pair[0] != pair[1]]
    print(f"{title}: {len(expected) - len(mismatches):,} of {len(expected):,} equal")
    for actual_value, expected_value in mismatches[:3]:
        print(f"    actual   {actual_value!r:.200}\n    expected {expected_value!r:.200}")


def main():
    arguments = parse_arguments(
        __doc__,
        model="models/chat",
        dtypes=["f16", "q8_0"],
        llama_server="llama-server",
        ollama="ollama",
        threads=os.process_cpu_count(),
    )
    chat, lines = tercet.ChatModel.load(arguments.model, precision="float32"), read_mixed_lines(arguments.data)
    histories, expected_tokens = (
        select_histories(chat, read_dialogues(arguments.data)),
        chat.tokenizer.encode_texts(lines),
    )
    replies = chat.reply_batch(histories, decode="greedy", max_tokens=REPLY_TOKENS, **NO_GUARDS)
    expected = [
        (reply.text, len(chat.layout.build_prompt(turns, chat.window)[0]))
        for reply, turns in zip(replies, histories, strict=True)
    ]
    print(f"Tercet in float32: {len({reply.text for reply in replies})} distinct replies")
    for dtype in arguments.dtypes:
        file = SCRATCH_DIRECTORY / f"export-{dtype}.gguf"
        report, options = (
            tercet.export_chat(arguments.model, file, True, dtype=dtype),
            {"num_thread": arguments.threads},
        )
        print(f"{dtype}: {file.stat().st_size / 1e6:.0f} MB")
        with start_llama_server(arguments.llama_server, file, "--threads", arguments.threads, "-c", 1024) as server:
            tokens = [server.request_json("/tokenize", content=line)["tokens"] for line in lines]
            print_agreement("  llama.cpp, tokenized lines", tokens, expected_tokens)
            actual = [request_llama_reply(server, turns) for turns in histories]
            print_agreement("  llama.cpp, replies and prompt lengths", actual, expected)
        with start_ollama(arguments.ollama, report.modelfile) as server:
            tokens = tokenize_in_ollama(server, lines, chat.layout, options)
            print_agreement("  Ollama, tokenized lines", tokens, expected_tokens)
            actual = [request_ollama_reply(server, turns, options) for turns in histories]
            print_agreement("  Ollama, replies and prompt lengths", actual, expected)


if __name__ == "__main__":
    main()
