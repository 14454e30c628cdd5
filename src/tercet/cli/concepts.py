"""`tercet concepts`."""

import dataclasses
from typing import Any

import click

import tercet
from tercet.cli import options
from tercet.concepts.settings import DecodeSettings, EvaluateSettings, GenerateSettings, InspectSettings
from tercet.concepts.train.settings import ConceptSettings, SpaceSettings
from tercet.corpus.document_settings import DocumentSettings
from tercet.corpus.files import check_output_paths
from tercet.corpus.settings import SplitSettings
from tercet.progress import logger

_COLUMN_TITLES = {
    "name": "",
    "l2": "ℓ2",
    "l2_r": "ℓ2-r",
    "par": "PAR",
    "ca": "CA",
    "mi_alone": "MI alone",
    "mi": "MI",
    "rouge_l": "ROUGE-L",
    "ovl3": "OVL-3",
    "rep4": "REP-4",
}

_column_option = options.add_settings_options(DocumentSettings, "column")
_ranker_option = click.option(
    "--ranker",
    metavar="DIR",
    help="A model of the same space, preferably a contrastive one, that selects among the sampled concepts.",
)


@click.group()
def concepts() -> None:
    """Models that predict the next sentence's vector."""


@concepts.command("split")
@options.files_argument
@options.add_settings_options(SplitSettings)
@options.add_settings_options(DocumentSettings, "column", "masking", "mask", "disable_rules")
def split_documents(files: tuple[str, ...], **keywords: Any) -> None:
    """Split documents into sentences, or into segments of equal surprisal. Prints one JSON line per document."""
    from tercet.concepts.space.splitting import Splitter

    splitter = Splitter(SplitSettings.pop_keywords(keywords))
    # The output can be trained on, and is no longer recognisable as a dialogue, so it is masked here.
    settings = DocumentSettings(encoding=splitter.settings.encoding, **keywords)
    for text in splitter.iter_training_texts(files, settings, minutes=None):
        options.print_json({"sentences": text.sentences})


@options.add_extension_option
@concepts.command("space")
@options.files_argument
@options.add_training_options(SpaceSettings)
def train_space(files: tuple[str, ...], output: str, as_json: bool, **keywords: Any) -> None:
    """Train a concept space: a sentence encoder, and a decoder from its vectors to text."""
    keywords = options.drop_default_options(keywords)
    options.print_manifest(
        tercet.train_space(files, output, start_time=options.START_TIME, **keywords), output, as_json
    )


@options.add_extension_option
@concepts.command("encode")
@click.argument("space_directory", metavar="SPACE")
@options.files_argument
@click.option("-o", "--output", required=True, metavar="FILE", help="The .npy file to write.")
@click.option("--wording", is_flag=True, help="Include the token code of a space that was trained with --wording.")
@options.force_file_option
@_column_option
@options.encoding_option
@options.device_option
@options.json_option
def encode_sentences(
    space_directory: str, files: tuple[str, ...], output: str, device: str, as_json: bool, **keywords: Any
) -> None:
    """Write the semantic embedding of each sentence of FILES."""
    check_output_paths(files, [output], keywords["force"])  # before torch is imported
    from tercet.concepts.space.arrays import encode_files

    space = tercet.ConceptSpace.load(space_directory, device)
    row_count, dimension = encode_files(space, files, output, **keywords)
    options.print_result(
        {"rows": row_count, "width": dimension}, f"{row_count:,} vectors of {dimension} dimensions", as_json, [output]
    )


@options.add_extension_option
@concepts.command("decode")
@click.argument("space_directory", metavar="SPACE")
@click.argument("file")
@options.add_settings_options(DecodeSettings)
@options.device_option
@options.json_option
def decode_vectors(space_directory: str, file: str, device: str, as_json: bool, **keywords: Any) -> None:
    """Print a sentence for each vector of a .npy FILE, one per line."""
    from tercet.concepts.space.arrays import iter_decoded_sentences

    space = tercet.ConceptSpace.load(space_directory, device)
    sentences = iter_decoded_sentences(space, file, DecodeSettings.parse_keywords(keywords))
    if as_json:
        options.print_json_list("sentences", sentences)
    else:
        for sentence in sentences:
            click.echo(" ".join(sentence.splitlines()))


@options.add_extension_option
@concepts.command("inspect")
@click.argument("space_directory", metavar="SPACE")
@options.files_argument
@click.option(
    "--between", nargs=2, metavar="TEXT TEXT", help="Two sentences to interpolate. By default, two of the sample."
)
@click.option("--plot", metavar="FILE", help="Plot the metrics in a .png, .svg or .pdf file.")
@options.force_file_option
@options.add_settings_options(InspectSettings)
@options.device_option
@options.json_option
def inspect_space(
    space_directory: str,
    files: tuple[str, ...],
    plot: str | None,
    force: bool,
    device: str,
    as_json: bool,
    **keywords: Any,
) -> None:
    """Measure how well a space reconstructs the sentences of FILES."""
    from tercet.figures import get_image_format

    if plot:  # rejected before the measurement
        get_image_format(plot)
        check_output_paths(files, [plot], force)
    from tercet.concepts.evaluation.plot import plot_inspection

    inspection = tercet.inspect_space(tercet.ConceptSpace.load(space_directory, device), files, **keywords)
    if plot:
        plot_inspection(inspection, plot, force)
    if as_json:
        options.print_json(inspection)
        return
    click.echo(f"AutoBLEU {inspection.autobleu:.1f}, chrF {inspection.chrf:.1f}.")
    for title, curve in inspection.curves.items():
        click.echo()
        options.print_table([title, *map(str, curve)], [["AutoBLEU", *curve.values()]], digits=1)
    click.echo("\nThe most and the least fragile sentences:")
    for entry in dict.fromkeys(inspection.fragility[:3] + inspection.fragility[-3:]):
        click.echo(f"  {entry.fragility:.2f}  {entry.sentence}")
    click.echo("\nInterpolation:")
    for point in inspection.line:
        click.echo(f"  {point.share:.2f}  {point.sentence}")


@options.add_extension_option
@concepts.command("train")
@options.files_argument
@click.option("--space", metavar="DIR", help="Directory of the concept space. Required, except with --from.")
@options.add_training_options(ConceptSettings)
def train_model(files: tuple[str, ...], output: str, as_json: bool, **keywords: Any) -> None:
    """Train a model to predict the next concept."""
    keywords = options.drop_default_options(keywords)
    options.print_manifest(
        tercet.train_concepts(files, output, start_time=options.START_TIME, **keywords), output, as_json
    )


@options.add_extension_option
@concepts.command("generate")
@click.argument("model_directory", metavar="MODEL")
@click.argument("prompts", metavar="PROMPT...", nargs=-1, required=True)
@_ranker_option
@options.add_settings_options(GenerateSettings)
@options.device_option
@options.json_option
def generate_sentences(
    model_directory: str, prompts: tuple[str, ...], ranker: str | None, device: str, as_json: bool, **keywords: Any
) -> None:
    """Generate the sentences that follow each PROMPT. A blank line, or with --json a newline, separates the prompts."""
    GenerateSettings.parse_keywords(keywords)  # rejects an invalid setting before the model is loaded
    model = tercet.ConceptModel.load(model_directory, device)
    contexts = [_split_prompt(model, prompt) for prompt in prompts]
    for index, predictions in enumerate(model.predict(contexts, ranker, **keywords)):
        sentences = [prediction.text for prediction in predictions]
        options.print_result({"sentences": sentences}, "\n" * bool(index) + "\n".join(sentences), as_json)


@options.add_extension_option
@concepts.command("score")
@click.argument("model_directory", metavar="MODEL")
@click.argument("prompt")
@click.argument("candidates", metavar="CANDIDATE...", nargs=-1, required=True)
@options.device_option
@options.json_option
def score_candidates(
    model_directory: str, prompt: str, candidates: tuple[str, ...], device: str, as_json: bool
) -> None:
    """Score each CANDIDATE as the sentence after PROMPT. Higher is better."""
    model = tercet.ConceptModel.load(model_directory, device)
    scores = model.score(_split_prompt(model, prompt), candidates)
    lines = (f"{score:8.3f}  {text}" for score, text in zip(scores, candidates, strict=True))
    options.print_result({"scores": scores}, "\n".join(lines), as_json)


@options.add_extension_option
@concepts.command("evaluate")
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--data", multiple=True, required=True, metavar="FILE", help="Held-out documents. May be repeated.")
@_ranker_option
@click.option("--examples", is_flag=True, help="Also print each model's output for the first five contexts.")
@options.add_settings_options(EvaluateSettings)
@options.json_option
def evaluate_models(
    models: tuple[str, ...], data: tuple[str, ...], examples: bool, as_json: bool, **keywords: Any
) -> None:
    """Compare models of one space in one table."""
    evaluation = tercet.evaluate_concepts(models, data, **keywords)
    if as_json:
        options.print_json(evaluation)
        return
    rows = [dataclasses.asdict(row) for row in evaluation.rows]
    columns = [name for name in rows[0] if name != "examples" and any(row[name] is not None for row in rows)]
    options.print_table(
        [_COLUMN_TITLES.get(name, name) for name in columns],
        [[row[name] for name in columns] for row in rows],
        digits=3,
    )
    for index, context in enumerate(evaluation.contexts if examples else ()):
        click.echo(f"\n{context}")
        for row in evaluation.rows:
            click.echo(f"  {row.name}: {row.examples[index]}")


def _split_prompt(model: "tercet.ConceptModel", prompt: str) -> list[str]:
    sentences = model.space.sentences(prompt)
    if len(sentences) > model.window:
        logger.warning(f"The prompt has {len(sentences)} sentences, and the model reads only the last {model.window}.")
    return sentences
