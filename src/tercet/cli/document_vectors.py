"""`tercet words documents`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tercet
from tercet import storage
from tercet.cli import options
from tercet.words.settings import DocumentVectorSettings

if TYPE_CHECKING:
    import numpy as np


@click.group()
def documents() -> None:
    """Document vectors (PV-DBOW). A document is identified by its index, from 0."""


def print_vectors(rows: "np.ndarray", as_json: bool) -> None:
    options.print_result(rows.tolist(), "\n".join(" ".join(map(str, row)) for row in rows), as_json)


@documents.command("train")
@options.files_argument
@options.add_training_options(DocumentVectorSettings)
def train_model(files: tuple[str, ...], output: str, force: bool, as_json: bool, **settings: Any) -> None:
    """Train a vector for each line of a text file, row of a table, or record of JSON Lines."""
    storage.check_destination(output, force)
    with storage.lock_directory(output):
        vectors = tercet.DocumentVectors.train([Path(file) for file in files], **settings)
        vectors.save(output, force)
    options.print_manifest(vectors.record.manifest, output, as_json)


@documents.command("similar")
@click.argument("model")
@click.argument("text", required=False)
@click.option("--index", type=int, help="Query with this training document instead of TEXT.")
@click.option("--top", default=10, show_default=True, help="Documents to list.")
@options.json_option
def print_similar(model: str, text: str | None, index: int | None, top: int, as_json: bool) -> None:
    """List the training documents nearest to TEXT."""
    query = index if text is None else text
    if query is None or None not in (text, index):
        raise click.UsageError("Pass either TEXT or --index.")
    neighbours = tercet.DocumentVectors.load(model).similar(query, top)
    lines = (f"{document}\t{similarity:.4f}" for document, similarity in neighbours)
    options.print_result([neighbour._asdict() for neighbour in neighbours], "\n".join(lines), as_json)


@documents.command("vector")
@click.argument("model")
@click.argument("texts", metavar="TEXT...", nargs=-1, required=True)
@options.json_option
def print_inferred_vectors(model: str, texts: tuple[str, ...], as_json: bool) -> None:
    """Print the inferred vector of each TEXT, one per line."""
    print_vectors(tercet.DocumentVectors.load(model).infer_vector_batch(texts), as_json)
