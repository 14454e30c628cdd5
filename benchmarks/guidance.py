"""Stories that start sad and end happy, by learned guidance and by steering texts, scored by a second classifier."""

import tercet
from benchmarks.harness import parse_arguments
from benchmarks.moods import classify_as_happy
from benchmarks.passage_metrics import BootstrapMean, compute_loss, print_passages, read_stories
from benchmarks.thinking import HAPPY_TEXT, SAD_TEXT

ARC_TEXT = "At first everything was sad and terrible, but in the end everyone was happy."
CASES = {
    "unsteered": {},
    "toward a description of the arc": {"toward": ARC_TEXT},
    "toward sad, at strength 1": {"toward": SAD_TEXT, "away": HAPPY_TEXT, "strength": 1},
    "learned": {"guide": "arc"},
}


def main():
    options = parse_arguments(__doc__, model="models/separate", stories=100)
    thinker = tercet.Thinker.load(options.model)
    contexts = [story[:1] for story in read_stories(options.data, 0, options.stories)]
    success_rates, losses = {}, {}
    for name, steering_options in CASES.items():
        passages = thinker.generate_batch(contexts, sentences=4, **steering_options)
        is_first_happy = classify_as_happy([passage[0] for passage in passages])
        is_last_happy = classify_as_happy([passage[-1] for passage in passages])
        success_rates[name] = BootstrapMean(~is_first_happy & is_last_happy)
        losses[name] = compute_loss(contexts, passages)
        loss_ratio = losses[name].format_ratio(losses["unsteered"])
        print(f"{name}: success rate {success_rates[name]:.0%}, loss {losses[name]:.2f}, {loss_ratio} times")
    best = max((name for name in CASES if name != "learned"), key=lambda name: float(success_rates[name]))
    ratio = success_rates["learned"].format_ratio(success_rates[best])
    print(f"learned against '{best}': {ratio} times the success rate")
    print_passages(contexts, passages, 8)


if __name__ == "__main__":
    main()
