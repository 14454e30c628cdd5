"""Two public classifiers of a text's mood. The generating models neither contain them nor steer with them."""

import functools

import numpy as np
import torch

from tercet.lm.classifier import Classifier

SENTIMENT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
ENTAILMENT_MODEL = "facebook/bart-large-mnli"


@functools.cache
def load_classifier(name):
    return Classifier(name, torch.device("cpu"))


def predict_positive_probabilities(texts):
    classifier = load_classifier(SENTIMENT_MODEL)
    return classifier.predict_probabilities(texts)[:, classifier.get_label_index("positive")]


def classify_as_happy(texts):
    """Return whether each text entails "This is happy." more than "This is sad.", by `ENTAILMENT_MODEL`."""
    classifier = load_classifier(ENTAILMENT_MODEL)
    entailment, contradiction = map(classifier.get_label_index, ("entailment", "contradiction"))

    def compute_log_odds(hypothesis):
        probabilities = classifier.predict_probabilities(texts, [hypothesis] * len(texts))
        return np.log(probabilities[:, entailment] / probabilities[:, contradiction])

    return compute_log_odds("This is happy.") > compute_log_odds("This is sad.")


def reward_sad_to_happy_arc(text):
    """Return a reward for a negative first sentence and a positive last one, by `SENTIMENT_MODEL`."""
    sentences = text.splitlines() or [""]
    first, last = predict_positive_probabilities([sentences[0], sentences[-1]])
    return (1 - first) * last + (last - first) / 2
