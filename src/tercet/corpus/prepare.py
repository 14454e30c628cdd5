"""The entry point of `chat prepare`: converts chat exports to files of training dialogues."""

import contextlib
import tempfile
from pathlib import Path
from typing import IO, Unpack

import msgspec

from tercet.corpus.dialogues import Dialogue
from tercet.corpus.files import Inputs, check_output_paths, copy_pipes_to_files, to_paths, write_compressed_file
from tercet.corpus.pipeline import DialoguePipeline
from tercet.corpus.preview import DialoguePreview
from tercet.corpus.readers.formats import find_exports
from tercet.corpus.report import PrepareReport
from tercet.corpus.settings import PrepareSettings
from tercet.corpus.validation_split import IndexedDialogues, ValidationSplit, count_validation_replies
from tercet.errors import SettingError
from tercet.keywords.common import PrepareKeywords
from tercet.progress import logger
from tercet.storage import PathLike

_ENCODER, _DECODER = msgspec.json.Encoder(), msgspec.json.Decoder(Dialogue)


def prepare_dialogues(
    inputs: Inputs,
    output: PathLike,
    valid: PathLike | None = None,
    *,
    force: bool = False,
    **options: Unpack[PrepareKeywords],
) -> PrepareReport:
    """Write the dialogues of the exports in `inputs` to `output` as JSON Lines, and the latest ones to `valid`.

    An existing file is replaced only with `force`.
    """
    settings, paths = PrepareSettings.parse_keywords(options), to_paths(inputs)
    if settings.valid_share and valid is None:
        raise SettingError("--valid-share has no effect without --valid. Pass --valid FILE, or omit it.", "valid_share")
    outputs = {"training": output, "validation": valid, "preview": settings.preview}
    output_paths = {name: Path(path) for name, path in outputs.items() if path is not None}
    check_output_paths(paths, output_paths.values(), force)
    with contextlib.ExitStack() as stack:
        streams = {name: stack.enter_context(write_compressed_file(path, force)) for name, path in output_paths.items()}
        # Each input is read twice: to detect its format, and to parse it.
        paths = stack.enter_context(copy_pipes_to_files(paths))
        exports, preview = find_exports(paths, settings.format, settings.encoding), DialoguePreview(settings)

        def write_unanswered(dialogues: list[Dialogue]) -> None:
            streams["training"].write(_ENCODER.encode_lines(dialogues))
            preview.add_dialogues(dialogues if "preview" in streams else ())

        pipeline = DialoguePipeline(exports, settings, on_unanswered=write_unanswered if settings.speaker else None)
        report = pipeline.report
        # The latest dialogues are known only after the last one.
        all_dialogues = streams["training"] if valid is None else stack.enter_context(tempfile.TemporaryFile())
        for dialogues in pipeline.iter_batches():
            all_dialogues.write(_ENCODER.encode_lines(dialogues))
            if "preview" in streams:
                preview.add_dialogues(dialogues)
        if valid is not None:
            reply_count = count_validation_replies(report.replies, settings.valid_share)
            _write_split(all_dialogues, reply_count, streams["training"], streams["validation"], report)
        if "preview" in streams:
            streams["preview"].write(preview.render_html(report).encode(errors="replace"))
        for stream in streams.values():
            stream.flush()  # so that a failed write is detected before any file is replaced
    if valid is not None and not report.validation_dialogues:
        logger.warning(f"{valid} is empty, since the input has only one reply to train on. Pass more chats.")
    return report


def _write_split(
    all_dialogues: IO[bytes], reply_count: int, training: IO[bytes], validation: IO[bytes], report: PrepareReport
) -> None:
    """Copy the latest `reply_count` replies in `all_dialogues` to `validation`, and the others to `training`."""

    def iter_dialogues() -> IndexedDialogues:
        all_dialogues.seek(0)
        return enumerate(map(_DECODER.decode, all_dialogues))

    split = ValidationSplit(iter_dialogues, reply_count)
    for index, dialogue in iter_dialogues():
        parts = split.split_dialogue(index, dialogue)
        for part, stream in zip(parts, (training, validation), strict=True):
            stream.write(_ENCODER.encode_lines([part] if part else []))
        report.validation_dialogues += parts.validation is not None
        report.dialogues += all(parts)  # a dialogue that is cut counts in both files
