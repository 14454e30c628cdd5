"""Exporting a chat model, and the report of what was written."""

import shlex
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from tercet.export.architectures import GgufNetwork
from tercet.export.gguf_file import write_gguf
from tercet.export.merged import check_output_directory, write_merged_directories
from tercet.export.model_card import OMITTED_FEATURES
from tercet.export.modelfile import choose_modelfile_path, render_modelfile
from tercet.export.settings import DEFAULT_DTYPE, ChatExportSettings
from tercet.export.source import open_source
from tercet.inference.weights import Weights
from tercet.keywords.chat import ChatExportKeywords
from tercet.storage import PathLike, check_output_file, is_stream, write_file_atomically

_MAX_CONTEXT_LENGTH = 4096  # in Ollama, for a model that has no training window


@dataclass(frozen=True)
class ExportReport:
    output: str
    format: str
    dtype: str
    modelfile: str | None = None
    omitted: list[str] = field(default_factory=lambda: list(OMITTED_FEATURES))  # the features that run only in Tercet

    def __str__(self) -> str:
        lines = [f"Wrote {self.output} ({self.format}, {self.dtype})."]
        if self.modelfile:
            lines.append(f"To add it to Ollama, run: ollama create NAME -f {shlex.quote(self.modelfile)}")
        lines.append("These run only in Tercet, and are not part of the export:")
        return "\n".join([*lines, *(f"  {name}: {OMITTED_FEATURES[name]}" for name in self.omitted)])


def export_chat(
    model: PathLike, output: PathLike, force: bool = False, **options: Unpack[ChatExportKeywords]
) -> ExportReport:
    """Export a chat model, or any causal model by its directory or hub name, to the file or directory `output`."""
    settings = ChatExportSettings.parse_keywords(options)
    if settings.format == "gguf":
        return _export_gguf(model, output, force, settings.dtype or DEFAULT_DTYPE)
    check_output_directory(output, force)
    write_merged_directories(open_source(model), output, force)
    return ExportReport(str(output), settings.format, "float32")


def _export_gguf(model: PathLike, output: PathLike, force: bool, dtype: str) -> ExportReport:
    check_output_file(output, force)
    if modelfile := None if is_stream(output) else choose_modelfile_path(Path(output)):
        check_output_file(modelfile, force)
    source = open_source(model)
    network, layout = GgufNetwork(Weights(source.directories["forward"])), source.load_layout("forward")
    with ExitStack() as files:  # neither file is replaced until both are written
        if modelfile:
            context_length = min(source.window or _MAX_CONTEXT_LENGTH, layout.model.context_length)
            text = render_modelfile(Path(output).name, layout.template, context_length, source.reply_settings)
            modelfile_stream = files.enter_context(write_file_atomically(modelfile, force))
            modelfile_stream.write(text.encode())
            modelfile_stream.flush()
        stream = files.enter_context(write_file_atomically(output, force))
        write_gguf(stream, network, layout, dtype, source.reply_settings)
    return ExportReport(str(output), "gguf", dtype, str(modelfile) if modelfile else None)
