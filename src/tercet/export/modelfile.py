"""Ollama's Modelfile: the chat template in Go's syntax, and Tercet's sampling defaults."""

import re
from pathlib import Path

from tercet.chat.settings import ReplySettings
from tercet.chat.template import ChatTemplate
from tercet.errors import SettingError

_FILE_NAME = "Modelfile"  # which `ollama create` reads by default
_ESCAPED_CHARACTER = re.compile(r'[^ -~]|["\\]')


def choose_modelfile_path(gguf_file: Path) -> Path:
    """Return `Modelfile` beside `gguf_file`, or `NAME.Modelfile` if that file belongs to another model."""
    path, source_line = gguf_file.with_name(_FILE_NAME), _render_source_line(gguf_file.name)
    is_available = not path.exists() or (path.is_file() and source_line.encode() in path.read_bytes().splitlines())
    return path if is_available and path != gguf_file else gguf_file.with_name(f"{gguf_file.stem}.{_FILE_NAME}")


def render_modelfile(gguf_name: str, template: ChatTemplate, context_length: int, settings: ReplySettings) -> str:
    parameters = {
        "num_ctx": context_length,
        "num_predict": settings.max_tokens,
        "temperature": settings.temperature,
        "top_k": settings.top_k,
        "top_p": settings.top_p,
        "repeat_penalty": 1.0,  # Ollama's default is 1.1
    }
    lines = [_render_source_line(gguf_name), f'TEMPLATE """{render_go_template(template)}"""']
    # A parameter has no escape sequences. Without this line, the GGUF file's end-of-sequence token still ends a reply.
    if template.end_token.isprintable() and '"' not in template.end_token:
        lines.append(f'PARAMETER stop "{template.end_token}"')
    return "\n".join([*lines, *(f"PARAMETER {name} {value}" for name, value in parameters.items())]) + "\n"


def render_go_template(template: ChatTemplate) -> str:
    """Return the equivalent of `template.render_jinja()` with a generation prompt, on one line."""
    prefix, reply_header = _render_literal(template.prefix), _render_literal(template.reply_header)
    user_turn, assistant_turn = (
        _render_literal(header) + "{{ .Content }}" + _render_literal(end)
        for header, end in (
            (template.user_header, template.user_end),
            (template.assistant_header, template.assistant_end),
        )
    )
    parts = [
        prefix + "{{ range .Messages }}",
        '{{ if eq .Role "user" }}' + user_turn,
        '{{ else if eq .Role "assistant" }}' + assistant_turn,
        "{{ end }}{{ end }}" + reply_header,
    ]
    return "".join(parts)


def _render_literal(text: str) -> str:
    """Return an action that prints `text`. Its string has no quote or line break, which would end the TEMPLATE."""
    escaped = _ESCAPED_CHARACTER.sub(lambda match: _escape_character(match[0]), text)
    return '{{ "' + escaped + '" }}' if text else ""


def _escape_character(character: str) -> str:
    return r"\n" if character == "\n" else f"\\U{ord(character):08x}"


def _render_source_line(gguf_name: str) -> str:
    if not gguf_name.isprintable() or gguf_name != gguf_name.rstrip():
        raise SettingError(f"A Modelfile cannot refer to the file name {gguf_name!r}. Choose another name.", "output")
    return f"FROM ./{gguf_name}"
