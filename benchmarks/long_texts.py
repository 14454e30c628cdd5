"""Thirty sentences after the first of a held-out article: whether they keep to it, their repetition, and their time.

Nearness is the cosine under the pretrained encoder. Both models get the same number of drafts, and the baseline reads
its complete text.
"""

import numpy as np

import tercet
from benchmarks.articles import LONG_SENTENCE_COUNT
from benchmarks.harness import SCRATCH_DIRECTORY, parse_arguments, time_call
from benchmarks.passage_metrics import BootstrapMean, print_passages
from tercet.corpus.documents import iter_documents
from tercet.engines import load_sentence_encoder
from tercet.lm import names
from tercet.metrics.ngrams import compute_repeated_fraction
from tercet.thinking.settings import SpeakSettings


def describe_texts(encoder, contexts, passages):
    cosines = np.array(
        [
            encoder.encode_sentences(passage[-5:]) @ encoder.encode_sentences(context)[0]
            for context, passage in zip(contexts, passages, strict=True)
        ]
    )
    texts = [" ".join(passage) for passage in passages]
    repetition = BootstrapMean(list(map(compute_repeated_fraction, texts)))
    return (
        f"the last sentence's cosine {BootstrapMean(cosines[:, -1]):.2f}, the last five's "
        f"{BootstrapMean(cosines.mean(1)):.2f}, REP-4 {repetition:.1%}, "
        f"{np.mean([len(text.split()) for text in texts]):.0f} words"
    )


def main():
    models = ["models/thinker-articles", "models/tokens-articles"]
    options = parse_arguments(__doc__, models=models, articles=32, drafts=SpeakSettings.drafts)
    articles = [article.sentences for article in iter_documents(SCRATCH_DIRECTORY / "articles-unseen.jsonl")]
    articles, encoder = articles[: options.articles], load_sentence_encoder(names.ENGLISH_ENCODER)
    contexts = [article[:1] for article in articles]
    print(f"people: {describe_texts(encoder, contexts, [article[1:LONG_SENTENCE_COUNT] for article in articles])}")
    for directory in options.models:
        model = tercet.load(directory)
        model.generate(contexts[0], sentences=1)  # loads the engine
        seconds, passages = time_call(
            model.generate_batch, contexts, sentences=LONG_SENTENCE_COUNT - 1, drafts=options.drafts
        )
        print(f"{directory}: {describe_texts(encoder, contexts, passages)}, {seconds / len(contexts):.1f} s each")
        print_passages(contexts, passages, 2)


if __name__ == "__main__":
    main()
