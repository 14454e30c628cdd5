"""A next-concept head of your own: train it, compare it with a token baseline, and load it again.

    python mixture_head.py train.jsonl test.jsonl --space my-space -o runs --minutes 5

The command takes the same class, without running `main`:

    tercet concepts train train.jsonl --space my-space -o my-head --method mixture_head.py:MixtureHead
"""

import argparse
from pathlib import Path

import torch

import tercet

COMPONENT_COUNT = 8


class MixtureHead(tercet.Method):
    """A mixture density network (Bishop, 1994). Unlike regression, it does not average the possible sentences."""

    def __init__(self, xp, concept_dimension, architecture):
        super().__init__(xp, concept_dimension, architecture)
        self.means = torch.nn.Linear(architecture.hidden_size, COMPONENT_COUNT * concept_dimension)
        self.logits = torch.nn.Linear(architecture.hidden_size, COMPONENT_COUNT)

    def predict_mixture(self, states):
        """Return the log-weights [batch, n, components] and the means [batch, n, components, concept]."""
        means = self.means(states).float().unflatten(-1, (COMPONENT_COUNT, -1))
        return self.logits(states).float().log_softmax(-1), means

    def compute_log_likelihoods(self, states, concepts):
        """The components have unit variance, like the normalized concepts. Constant terms are omitted."""
        log_weights, means = self.predict_mixture(states)
        return (log_weights - (concepts[:, :, None] - means).square().sum(-1) / 2).logsumexp(-1)

    def compute_losses(self, concepts, targets, mask):
        return -self.compute_log_likelihoods(self.context_encoder(concepts).states, targets) / self.concept_dimension

    def score_candidates(self, context, candidates):
        return self.compute_log_likelihoods(context.last_states, candidates)

    def iter_sampling_steps(self, context, count, rngs, settings):
        """Sample `count` components for each row, by the Gumbel-max trick, and yield their means."""
        log_weights, means = self.predict_mixture(context.last_states)
        noise = log_weights.new_tensor([rng.gumbel(size=(count, COMPONENT_COUNT)).tolist() for rng in rngs])
        components = (log_weights + noise).argmax(-1)  # [batch, count]
        yield means[:, 0].take_along_dim(components[..., None], 1)


def compute_name_recall(context, text, reference):
    """A metric of your own: the fraction of the reference's capitalized words that the text has too."""
    names = {word.strip(".,!?") for word in reference.split() if word.istitle()}
    return sum(name in text for name in names) / max(1, len(names))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--space", required=True)
    parser.add_argument("-o", "--output", required=True, type=Path)
    parser.add_argument("--minutes", type=float, help="for each of the two models")
    parser.add_argument("--max-steps", type=int, help="for each of the two models")
    parser.add_argument("--base", help="of the baseline")
    arguments = parser.parse_args()
    budget = {"minutes": arguments.minutes, "max_steps": arguments.max_steps}
    head, baseline = arguments.output / "mixture", arguments.output / "tokens"

    tercet.train_concepts(arguments.train, head, space=arguments.space, method=MixtureHead, width=128, **budget)
    tercet.train_baseline(arguments.train, baseline, base=arguments.base, **budget)

    comparison = tercet.evaluate(
        [head, baseline], arguments.test, metrics=compute_name_recall, extensions=MixtureHead, judge="none"
    )
    for row in comparison.rows:
        print(row.name, *(f"{name}={score:.3f}" for name, score in row.scores.items()))

    model = tercet.load(head, extensions=MixtureHead)
    print(comparison.contexts[0], "->", *model.generate(model.space.sentences(comparison.contexts[0])))


if __name__ == "__main__":
    main()
