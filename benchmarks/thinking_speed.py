"""Time for a four-sentence story by a thinking model and by its token baseline, in int8 and with the same drafts."""

import tercet
from benchmarks.harness import TERCET_COMMAND, measure_median_seconds, measure_process, parse_arguments, time_call
from benchmarks.passage_metrics import read_stories
from tercet.thinking.settings import SpeakSettings


def report_times(directory, contexts, drafts):
    model, keywords = tercet.load(directory), {"sentences": 4, "drafts": drafts}
    seconds = measure_median_seconds(lambda context: model.generate(context, **keywords), contexts[:6])
    batch_seconds = time_call(model.generate_batch, contexts, **keywords)[0] / len(contexts)
    command = [*TERCET_COMMAND, "think", "generate", directory, *contexts[0], "--sentences", 4, "--drafts", drafts]
    print(
        f"{directory}: one story {seconds:.2f} s; in a batch of {len(contexts)}, {batch_seconds:.2f} s each; "
        f"by command {measure_process(command).seconds:.1f} s"
    )
    if isinstance(model, tercet.Thinker):
        print(f"  planning: {measure_median_seconds(lambda context: model.plan(context, sentences=4), contexts):.3f} s")


def main():
    options = parse_arguments(
        __doc__, models=["models/thinker", "models/tokens"], stories=48, drafts=SpeakSettings.drafts
    )
    contexts = [story[:1] for story in read_stories(options.data, 100, options.stories)]
    for directory in options.models:
        report_times(directory, contexts, options.drafts)


if __name__ == "__main__":
    main()
