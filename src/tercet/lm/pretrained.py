"""Loading of pretrained networks from a directory or the model hub."""

from pathlib import Path
from typing import Any

import msgspec
import transformers

from tercet.storage import PathLike
from tercet.storage.hub import limit_hub_timeout, report_load_errors
from tercet.storage.mapping import get_transformers_options

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
limit_hub_timeout()


def load_pretrained(loader: Any, name: PathLike, flag: str, **arguments: Any) -> Any:
    """Call `from_pretrained` of the transformers class `loader` with `arguments`, without running remote code."""
    if not any(role in loader.__name__ for role in ("Config", "Tokenizer")):  # those would store the keywords
        arguments |= get_transformers_options()
    with report_load_errors(name, flag):
        return loader.from_pretrained(str(name), trust_remote_code=False, **arguments)


def read_pretrained_json(name: PathLike, file_name: str, flag: str) -> Any:
    """Return the contents of the JSON file `file_name` of the model `name`, or None if it has no such file."""
    with report_load_errors(name, flag):
        path = transformers.utils.cached_file(str(name), file_name, _raise_exceptions_for_missing_entries=False)
        return msgspec.json.decode(Path(path).read_bytes()) if path else None
