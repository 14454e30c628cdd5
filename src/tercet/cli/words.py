"""`tercet words`."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tercet
from tercet import storage
from tercet.cli import options
from tercet.cli.document_vectors import documents, print_vectors
from tercet.progress import logger
from tercet.words.settings import (
    DEFAULT_CHANGE_MIN_COUNT,
    DEFAULT_RECALL,
    DEFAULT_RESTRICT,
    EXPORT_FORMATS,
    IMPORT_FORMATS,
    TOKEN_STYLES,
    WEIGHTINGS,
    WordSettings,
)

if TYPE_CHECKING:
    from tercet.words.vectors import Neighbour

_model_argument = click.argument("model")
_top_option = click.option("--top", default=10, show_default=True, help="Neighbours to list.")
_restrict_option = click.option("--restrict-vocab", type=int, help="Search only this many most frequent words.")


@click.group()
def words() -> None:
    """Word vectors. MODEL is a model directory, or a file of word2vec, GloVe or fastText vectors."""


words.add_command(documents)


@words.command("train")
@options.files_argument
@options.add_training_options(WordSettings)
@click.option("--from", "previous", metavar="MODEL", help="Train this model further, with its settings and --mask.")
@click.option("--valid", metavar="FILE", help="Held-out text, whose loss is reported for each epoch.")
def train_model(
    files: tuple[str, ...],
    output: str,
    previous: str | None,
    force: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Train on text files, JSON Lines, CSV, Parquet, directories of them, or - for standard input."""
    storage.check_destination(output, force)
    with storage.lock_directory(output):
        train_vectors = tercet.WordVectors.load(previous).train_further if previous else tercet.WordVectors.train
        vectors = train_vectors([Path(file) for file in files], **options.drop_default_options(settings))
        vectors.save(output, force)
    options.print_manifest(vectors.record.manifest, output, as_json)


def _print_neighbours(neighbours: list["Neighbour"], as_json: bool, prefix: str = "") -> None:
    if as_json:
        options.print_json([neighbour._asdict() for neighbour in neighbours])
    elif neighbours:
        click.echo("\n".join(f"{prefix}{word}\t{similarity:.4f}" for word, similarity in neighbours))


@words.command("similar")
@_model_argument
@click.argument("queries", metavar="WORD...", nargs=-1, required=True)
@_top_option
@_restrict_option
@options.json_option
def print_similar(model: str, queries: tuple[str, ...], top: int, restrict_vocab: int | None, as_json: bool) -> None:
    """List the words nearest to each WORD. An unknown one is an error, after the others are listed."""
    vectors = tercet.WordVectors.load(model)
    if len(queries) == 1:
        _print_neighbours(vectors.similar(queries[0], top, restrict_vocab), as_json)
        return
    for query, neighbours in zip(queries, vectors.similar_batch(queries, top, restrict_vocab), strict=True):
        _print_neighbours(neighbours, as_json, f"{query}\t")
    vectors[queries]  # raises for the first unknown word


@words.command("neighbours")
@_model_argument
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="JSON Lines to write; .gz and the like compress it."
)
@_top_option
@click.option("--recall", default=DEFAULT_RECALL, show_default=True, help="Fraction of the exact neighbours to find.")
@options.force_file_option
def write_neighbours(model: str, output: str, top: int, recall: float, force: bool) -> None:
    """Write the nearest words of every word."""
    from tercet.words.formats import check_output_path
    from tercet.words.neighbour_graph import write_neighbour_graph

    check_output_path(Path(output), force)
    vectors = tercet.WordVectors.load(model)
    graph = vectors.find_all_neighbours(top, recall)
    write_neighbour_graph(Path(output), vectors.words, graph, force)
    logger.info(f"Wrote the neighbours of {len(vectors):,} words to {output}, with a recall of {graph.recall:.3f}.")


@words.command("analogy")
@_model_argument
@click.argument("question", metavar="A B C", nargs=3)
@_top_option
@_restrict_option
@options.json_option
def print_analogy(
    model: str, question: tuple[str, str, str], top: int, restrict_vocab: int | None, as_json: bool
) -> None:
    """A is to B as C is to what? For example: man king woman."""
    _print_neighbours(tercet.WordVectors.load(model).analogy(*question, top, restrict_vocab), as_json)


@words.command("similarity")
@_model_argument
@click.argument("pair", metavar="WORD WORD", nargs=2)
@options.json_option
def print_similarity(model: str, pair: tuple[str, str], as_json: bool) -> None:
    """Print the cosine of two words."""
    cosine = tercet.WordVectors.load(model).similarity(*pair)
    options.print_result({"similarity": cosine}, f"{cosine:.4f}", as_json)


@words.command("odd")
@_model_argument
@click.argument("group", metavar="WORD...", nargs=-1, required=True)
@options.json_option
def print_odd_one_out(model: str, group: tuple[str, ...], as_json: bool) -> None:
    """Print the word that is least similar to the others."""
    word = tercet.WordVectors.load(model).odd_one_out(group)
    options.print_result({"word": word}, word, as_json)


@words.command("vector")
@_model_argument
@click.argument("texts", metavar="TEXT...", nargs=-1, required=True)
@click.option(
    "--weighting",
    type=click.Choice(WEIGHTINGS),
    default=WEIGHTINGS[0],
    show_default=True,
    help="The mean of unit vectors, or smooth inverse frequency.",
)
@options.json_option
def print_sentence_vectors(model: str, texts: tuple[str, ...], weighting: str, as_json: bool) -> None:
    """Print the sentence vector of each TEXT, one per line."""
    print_vectors(tercet.WordVectors.load(model).sentence_vector_batch(texts, weighting), as_json)


@words.command("align")
@_model_argument
@click.argument("reference")
@options.output_directory_option
@options.force_option
def align_model(model: str, reference: str, output: str, force: bool) -> None:
    """Rotate MODEL onto the model REFERENCE, so that their vectors can be compared."""
    storage.check_destination(output, force)
    tercet.WordVectors.load(model).align_to(tercet.WordVectors.load(reference)).save(output, force)
    logger.info(f"Saved the aligned model in {output}.")


@words.command("changes")
@_model_argument
@click.argument("other")
@click.option("--top", default=10, show_default=True, help="Words to list.")
@click.option("--min-count", default=DEFAULT_CHANGE_MIN_COUNT, show_default=True, help="Minimum count in both models.")
@options.json_option
def print_changed_words(model: str, other: str, top: int, min_count: int, as_json: bool) -> None:
    """List the words whose meaning differs most between MODEL and OTHER, with their neighbours in each."""
    first, second = tercet.WordVectors.load(model), tercet.WordVectors.load(other)
    changes = [
        change._asdict()
        | {
            "neighbours": [
                [neighbour.word for neighbour in vectors.similar(change.word, 4)] for vectors in (first, second)
            ]
        }
        for change in first.find_changed_words(second, top, min_count)
    ]
    lines = (f"{c['word']}\t{c['similarity']:.4f}\t" + "\t".join(map(" ".join, c["neighbours"])) for c in changes)
    options.print_result(changes, "\n".join(lines), as_json)


@words.command("evaluate")
@_model_argument
@click.option("--analogies", metavar="FILE", multiple=True, help="Lines of four words, under ': section' lines.")
@click.option("--pairs", metavar="FILE", multiple=True, help="Lines of two words and a rating.")
@click.option("--restrict", default=DEFAULT_RESTRICT, show_default=True, help="Use only this many most frequent words.")
@options.encoding_option
@options.json_option
def evaluate_model(
    model: str, analogies: tuple[str, ...], pairs: tuple[str, ...], as_json: bool, **settings: Any
) -> None:
    """Score a model on analogies and on rated pairs."""
    from tercet.words.evaluate import evaluate_analogies, evaluate_pairs

    if not analogies and not pairs:
        raise click.UsageError("Pass --analogies FILE, --pairs FILE, or both.")
    vectors = tercet.WordVectors.load(model)
    analogy_scores = {file: evaluate_analogies(vectors, file, **settings) for file in analogies}
    pair_scores = {file: evaluate_pairs(vectors, file, **settings) for file in pairs}
    if as_json:
        options.print_json({"analogies": analogy_scores, "pairs": pair_scores})
        return
    for file, score in analogy_scores.items():
        rows = [
            (s.name, s.correct / s.answered if s.answered else None, s.answered / s.questions) for s in score.sections
        ]
        options.print_table((file, "accuracy", "coverage"), [*rows, ("total", score.accuracy, score.coverage)])
    if pair_scores:
        columns = "rated pairs", "Spearman", "Pearson", "coverage", "pairs"
        options.print_table(columns, [(file, *dataclasses.astuple(score)) for file, score in pair_scores.items()])


@words.command("plot")
@_model_argument
@click.argument("selected_words", metavar="[WORD]...", nargs=-1)
@click.option("-o", "--output", required=True, metavar="FILE", help="Image to write: .png, .svg or .pdf.")
@click.option("--top", default=100, type=click.IntRange(2), show_default=True, help="With no WORD, how many to plot.")
@click.option("--neighbours", default=0, type=click.IntRange(0), help="Also plot this many neighbours of each word.")
@options.force_file_option
def plot_model(
    model: str, selected_words: tuple[str, ...], output: str, top: int, neighbours: int, force: bool
) -> None:
    """Plot the WORDs, or the most frequent words, in two dimensions."""
    storage.check_output_file(output, force)
    from tercet.words.plot import plot_words

    vectors = tercet.WordVectors.load(model)
    plot_words(vectors, output, selected_words or vectors.words[:top], neighbours, force)
    logger.info(f"Wrote {output}.")


@words.command("export")
@_model_argument
@click.option("-o", "--output", required=True, metavar="FILE", help="File to write; .gz and the like compress it.")
@click.option("--format", type=click.Choice(EXPORT_FORMATS), default=EXPORT_FORMATS[0], show_default=True)
@options.force_file_option
def export_model(model: str, output: str, format: str, force: bool) -> None:
    """Write the vectors for other tools. The word2vec format is also fastText's .vec."""
    from tercet.words.formats import check_export_paths

    check_export_paths(Path(output), format, force)  # before the model is loaded
    paths = tercet.WordVectors.load(model).export(output, format, force)
    logger.info(f"Wrote {' and '.join(map(str, paths))}.")


@words.command("import")
@click.argument("file")
@options.output_directory_option
@click.option("--format", type=click.Choice(IMPORT_FORMATS), help="By default, detected from the content.")
@click.option("--limit", type=int, help="Read only this many words, from the start.")
@click.option("--tokens", type=click.Choice(TOKEN_STYLES), help="How texts are split for queries; by default, spaces.")
@options.encoding_option
@options.force_option
def import_model(file: str, output: str, force: bool, **settings: Any) -> None:
    """Convert another tool's vectors to a model directory, which loads faster."""
    storage.check_destination(output, force)
    vectors = tercet.WordVectors.load(file, **settings)
    vectors.save(output, force)
    logger.info(f"Saved {len(vectors):,} words in {output}.")
