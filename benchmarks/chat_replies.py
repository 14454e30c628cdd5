"""`chat score` on the DSTC-7 demo, and each decoding method against multiple references.

Parroting is the fraction of replies that copy over half of their bigrams from the previous turn.
"""

from benchmarks.harness import parse_arguments
from tercet.cli import main as run_cli


def main():
    options = parse_arguments(__doc__, model="models/chat", contexts=200)
    demo, cases = options.data / "metrics", options.data / "dialogue/multi-reference.jsonl.gz"
    for command in (
        ["score", "--replies", demo / "hyp.txt", "--references", demo / "ref0.txt", "--references", demo / "ref1.txt"],
        ["evaluate", options.model, cases, "--limit", options.contexts],
    ):
        run_cli(["chat", *map(str, command)], standalone_mode=False)


if __name__ == "__main__":
    main()
