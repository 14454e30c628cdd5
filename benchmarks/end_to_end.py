"""A thinking model trained jointly with its encoder, against one trained separately with the same time budget."""

import tercet
from benchmarks.density import describe_reconstruction
from benchmarks.harness import parse_arguments
from benchmarks.passage_metrics import compute_loss, compute_mutual_information, print_passages, read_stories


def main():
    options = parse_arguments(__doc__, models=["models/separate", "models/end-to-end"], stories=100)
    stories, scores = read_stories(options.data, 0, options.stories), []
    contexts = [story[:1] for story in stories]
    for directory in options.models:
        thinker = tercet.Thinker.load(directory)
        passages = thinker.generate_batch(contexts, sentences=4)
        scores.append(compute_mutual_information(contexts, passages))
        ratio, loss = scores[-1].format_ratio(scores[0]), compute_loss(contexts, passages)
        print(f"{directory}: MI {scores[-1]:.2f}, {ratio} times; loss {loss:.2f}")
        sentences = [sentence for story in stories for sentence in story[1:3]]
        print(f"  {describe_reconstruction(thinker.space, sentences)}")
        print_passages(contexts, passages, 3)


if __name__ == "__main__":
    main()
