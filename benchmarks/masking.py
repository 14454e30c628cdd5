"""Masking: its recall on invented private details, and how many turns of public dialogues it changes.

The details are model-written, and were not used for tuning. One is masked only if none of its words and numbers
remains.
"""

import re
from collections import Counter
from pathlib import Path

from benchmarks.harness import parse_arguments
from tercet.corpus.settings import ExportSettings
from tercet.corpus.training_data import iter_training_dialogues
from tercet.privacy.masking import Masker
from tercet.privacy.placeholders import PLACEHOLDERS

DETAILS_FILE = Path(__file__).with_name("private_details.txt")


def iter_details():
    """Yield the section, the kind and the annotated turns of each detail."""
    section = None
    for line in DETAILS_FILE.read_text("utf-8").splitlines():
        if line.startswith("## "):
            section = line[3:]
        elif not line.startswith("#"):
            kind, text = line.split("\t")
            yield section, kind, text.split("|")


def is_fully_masked(annotated_turn, masked_turn):
    """Return whether every word and number of the detail is gone, apart from single characters."""
    before, detail, after = re.split(r"\[\[|\]\]", annotated_turn)
    remainder = re.sub("|".join(PLACEHOLDERS), "\n", masked_turn)
    return all(remainder.count(word) <= f"{before}\n{after}".count(word) for word in re.findall(r"[^\W_]{2,}", detail))


def main():
    options = parse_arguments(__doc__)
    totals, masked_counts = Counter(), Counter()
    for section, kind, turns in iter_details():
        masked_turns = Masker().mask_turns([re.sub(r"\[\[|\]\]", "", turn) for turn in turns])
        totals[section] += 1
        if is_fully_masked(turns[-1], masked_turns[-1]):
            masked_counts[section] += 1
        else:
            print(f"  missed {kind}: {' | '.join(masked_turns)}")
    for section, total in totals.items():
        print(f"{section}: {masked_counts[section]} of {total} masked")
    for name in ("dialogue/valid.jsonl.gz", "korean/ChatbotData.csv"):
        settings = ExportSettings(filters="none", masking=False)
        dialogues = [dialogue.turns for dialogue in iter_training_dialogues(options.data / name, settings)]
        for label, disabled_rules in (("all rules", ()), ("without names", ("name",))):
            masked = Masker(disabled_rules=disabled_rules).mask_dialogues(dialogues)
            changed = [a != b for pair in zip(dialogues, masked, strict=True) for a, b in zip(*pair, strict=True)]
            fraction = sum(changed) / len(changed)
            print(f"{name}, {label}: {sum(changed)} of {len(changed):,} turns changed, {fraction:.2%}")


if __name__ == "__main__":
    main()
