"""`tercet chat prepare`: its paths against plain recursion, its retention rate, and speed and memory on large dumps.

A large dump repeats the real one with new ids and varied words. Tercet and `prepare_peer` are timed as complete
processes on the same dump and cores. Memory is that of the largest process.
"""

import json
import random
import re
import sys

from xopen import xopen

import tercet
from benchmarks import prepare_peer
from benchmarks.harness import SCRATCH_DIRECTORY, TERCET_COMMAND, measure_process, parse_arguments

OUTPUT_FILE = SCRATCH_DIRECTORY / "prepared.jsonl"


def write_large_dump(source, comment_count):
    """Repeat the dump `source` up to `comment_count`. Each copy adds its own suffix to ids and to 10% of the words."""
    path = SCRATCH_DIRECTORY / f"RC_{comment_count}.zst"
    if path.exists():
        return path
    with xopen(source, "rb", threads=0) as lines:
        records, rng = list(map(json.loads, lines)), random.Random(0)
    for record in records:  # "\1" is the placeholder for the suffix
        for key in ("id", "parent_id", "link_id"):
            record[key] += "\1"
        record["body"] = re.sub(
            r"(?<= )[a-z]{2,}(?= )", lambda match: match[0] + "\1" * (rng.random() < 0.1), record["body"]
        )
        # Also vary the second word, or the bland filter would remove the thousands of copies of a short comment.
        if record["body"] != "[deleted]":
            record["body"] = re.sub(r"^(\W*\w+\W+[a-zA-Z]+)(?= )", "\\1\1", record["body"])
    template = [json.dumps(record).encode() + b"\n" for record in records]
    with xopen(path, "wb", compresslevel=1, threads=0) as output:
        for copy_index, start in enumerate(range(0, comment_count, len(template))):
            suffix = bytes(97 + copy_index // 26**exponent % 26 for exponent in range(3))
            output.write(b"".join(template[: comment_count - start]).replace(rb"\u0001", suffix))
    return path


def describe_run(process, comment_count):
    with OUTPUT_FILE.open("rb") as lines:
        dialogue_count = sum(1 for _ in lines)
    return (
        f"{process.seconds:.1f} s, {comment_count / process.seconds:,.0f} per second, {process.peak_mb:.0f} MB, "
        f"{dialogue_count / comment_count:.4f} dialogues per comment"
    )


def measure_prepare_rate(path):
    """Print the measurements of `chat prepare` on `path`, and return its comments per second."""
    process = measure_process([*TERCET_COMMAND, "chat", "prepare", path, "-o", OUTPUT_FILE, "--force", "--json"])
    comment_count = json.loads(process.output)["messages"]
    print(f"{comment_count:>10,} comments: {describe_run(process, comment_count)}")
    return comment_count / process.seconds


def main():
    options = parse_arguments(__doc__, comments=[5_000_000, 20_000_000], max_peer_comments=5_000_000)
    source = options.data / "threads/RC_2006.zst"
    tercet.prepare_dialogues(source, OUTPUT_FILE, force=True, filters="none", masking=False)
    actual = sorted(json.loads(line)["turns"] for line in OUTPUT_FILE.read_bytes().splitlines())
    expected = sorted(prepare_peer.iter_dialogues(prepare_peer.read_comments(source)))
    print(f"{len(actual):,} paths; equal to those of recursion: {actual == expected}")
    for name in ("korean/ChatbotData.csv", "dialogue/train.jsonl.gz"):
        report = tercet.prepare_dialogues(options.data / name, OUTPUT_FILE, force=True)
        print(f"{name}: {report.turns / report.messages:.2%} of the turns retained")
    measure_prepare_rate(source)
    for count in options.comments:
        rate = measure_prepare_rate(dump := write_large_dump(source, count))
        if count <= options.max_peer_comments:
            peer = measure_process([sys.executable, "-m", "benchmarks.prepare_peer", dump, OUTPUT_FILE])
            print(f"the script on {count:,}: {describe_run(peer, count)}")
            print(f"Tercet is {rate / (count / peer.seconds):.1f} times as fast")
    OUTPUT_FILE.unlink()


if __name__ == "__main__":
    main()
