"""Segments of equal surprisal against sentences: their evenness, and the effect on a space, a model and plans."""

import functools

import numpy as np

import tercet
from benchmarks.harness import SCRATCH_DIRECTORY, parse_arguments, time_call
from benchmarks.passage_metrics import (
    BootstrapMean,
    compute_loss,
    compute_mutual_information,
    format_interval,
    load_scorer,
    read_stories,
    score_passages,
)
from tercet.concepts.space.splitting import Splitter
from tercet.corpus.document_record import Document
from tercet.corpus.settings import SplitSettings
from tercet.metrics.texts import compute_autobleu


def compute_surprisals(documents, uses_context):
    """Return GPT-2's nats for each segment, as one array per document."""
    prompts, targets = [], []
    for segments in documents:
        for index, segment in enumerate(segments):
            prompt = " ".join(segments[:index]) if uses_context else ""
            prompts.append(prompt)
            targets.append(f" {segment}" if prompt else segment)
    surprisals = -load_scorer().compute_log_probs(prompts, targets)[0]
    return np.split(surprisals, np.cumsum(list(map(len, documents)))[:-1])


def compute_variation(surprisals, document_indices):
    """Return the coefficient of variation over all segments of the selected documents."""
    values = np.concatenate([surprisals[index] for index in document_indices])
    return values.std() / values.mean()


def split_file(file, by):
    return [text.sentences for text in Splitter(SplitSettings(by=by)).iter_texts(file)]


def describe_variation(sentence_documents, density_documents, uses_context):
    by_sentence = functools.partial(compute_variation, compute_surprisals(sentence_documents, uses_context))
    by_density = functools.partial(compute_variation, compute_surprisals(density_documents, uses_context))
    count = len(sentence_documents)
    ratio = format_interval(lambda indices: by_density(indices) / by_sentence(indices), count)
    return f"{format_interval(by_density, count)} against {format_interval(by_sentence, count)}, {ratio} times"


def measure_evenness(data_directory):
    documents = {}
    for by in ("sentence", "density"):
        seconds, documents[by] = time_call(split_file, data_directory / "segmentation/english-web.jsonl.gz", by)
        print(f"by {by}: {sum(map(len, documents[by]))} segments in {seconds:.1f} s")
    for label, uses_context in (("with context", True), ("without context", False)):
        print(f"  variation, {label}: {describe_variation(documents['sentence'], documents['density'], uses_context)}")
    print("  " + " | ".join(max(documents["density"][:20], key=len)[:8]))


def measure_effects(data_directory):
    stories = read_stories(data_directory, 0, 150)
    splitter = Splitter(SplitSettings(by="density"))
    # This call sets `nats` to the mean surprisal of a sentence in the training file, as training does.
    splitter.iter_training_documents(SCRATCH_DIRECTORY / "stories-sentence.jsonl", "utf-8", None)
    split_stories = [splitter.split_document(Document(sentences=story)) for story in stories]
    for by, documents in {"sentence": stories, "density": split_stories}.items():
        model = tercet.ConceptModel.load(f"models/segments-{by}")
        contexts, endings = [segments[:-1] for segments in documents], [segments[-1:] for segments in documents]
        passages = [[prediction.text for prediction in predictions] for predictions in model.predict(contexts)]
        information = compute_mutual_information(contexts, passages)
        ratio = information.format_ratio(compute_mutual_information(contexts, endings))
        print(f"by {by}: MI of the last segment {information:.2f}, {ratio} times the human MI")
        samples = [segments[index % len(segments)] for index, segments in enumerate(documents)]
        print(f"  {describe_reconstruction(model.space, samples)}")


def describe_reconstruction(space, sentences):
    vectors = space.encode(sentences)
    from_vectors, from_embeddings = space.decode(vectors), space.decode(vectors[:, : space.meaning_width])

    def score_sample(indices):
        return compute_autobleu([from_embeddings[index] for index in indices], [sentences[index] for index in indices])

    interval = format_interval(score_sample, len(sentences), ".1f", 100)
    return f"AutoBLEU {compute_autobleu(from_vectors, sentences):.1f}; from the semantic embedding only {interval}"


def measure_guidance(data_directory):
    thinker = tercet.Thinker.load("models/thinker")
    contexts = [story[:1] for story in read_stories(data_directory, 0, 100)]
    for evenness in (0, 1):
        passages = thinker.generate_batch(contexts, sentences=4, evenness=evenness)
        pairs = zip(contexts, passages, strict=True)
        prefixes = [[*context, *passage[:index]] for context, passage in pairs for index in range(4)]
        sentences = [[sentence] for passage in passages for sentence in passage]
        log_probs = score_passages(prefixes, sentences)[0].reshape(-1, 4)
        variation, loss = BootstrapMean(log_probs.std(1) / -log_probs.mean(1)), compute_loss(contexts, passages)
        print(f"--evenness {evenness}: variation within a story {variation:.3f}, loss {loss:.2f}")


def main():
    parts = {"evenness": measure_evenness, "guidance": measure_guidance, "effects": measure_effects}
    options = parse_arguments(__doc__, parts=list(parts))
    for name in options.parts:
        parts[name](options.data)


if __name__ == "__main__":
    main()
