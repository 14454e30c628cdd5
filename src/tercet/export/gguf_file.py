"""Writing a GGUF file, one tensor at a time."""

import dataclasses
import io
import math
from typing import IO, Any

import gguf
import msgspec
import numpy as np

from tercet.chat.layout import ChatLayout
from tercet.chat.settings import ReplySettings
from tercet.errors import ModelError
from tercet.export.architectures import GgufNetwork, GgufTensor
from tercet.export.errors import UnsupportedExportError
from tercet.export.vocabulary import build_vocabulary
from tercet.progress import logger

_TensorType = gguf.GGMLQuantizationType
_FILE_TYPES = {"q8_0": gguf.LlamaFileType.MOSTLY_Q8_0, "f16": gguf.LlamaFileType.MOSTLY_F16}
_POSITION_EMBEDDINGS = "position_embd.weight"  # llama.cpp's own converter never quantizes them either
_CHUNK_VALUES = 1 << 20  # per call of the quantizer, which allocates several copies


def write_gguf(
    stream: IO[bytes], network: GgufNetwork, layout: ChatLayout, dtype: str, settings: ReplySettings
) -> None:
    writer = gguf.GGUFWriter(None, network.model_type)
    writer.add_file_type(_FILE_TYPES[dtype])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    network.add_metadata(writer)
    _add_tokenizer(writer, layout)
    _add_sampling_defaults(writer, settings)
    typed_tensors = [(tensor, _choose_type(tensor, dtype)) for tensor in network.iter_tensors()]
    for tensor, tensor_type in typed_tensors:
        byte_shape = gguf.quant_shape_to_byte_shape(tensor.shape, tensor_type)
        writer.add_tensor_info(tensor.name, byte_shape, np.dtype(np.uint8), math.prod(byte_shape), tensor_type)
    stream.write(_serialize_header(writer))
    for tensor, tensor_type in typed_tensors:
        values = tensor.read_values().reshape(-1, tensor.shape[-1])
        if tensor_type != _TensorType.F32 and not np.abs(values).max() <= np.finfo(np.float16).max:
            raise ModelError(
                f"The tensor {tensor.name} has a value that float16 cannot hold. Pass --format transformers."
            )
        chunks = np.array_split(values, min(len(values), math.ceil(values.size / _CHUNK_VALUES)))
        writer.write_padding(stream, sum(stream.write(gguf.quantize(rows, tensor_type).tobytes()) for rows in chunks))


def _choose_type(tensor: GgufTensor, dtype: str) -> gguf.GGMLQuantizationType:
    if len(tensor.shape) == 1 or tensor.name == _POSITION_EMBEDDINGS:
        return _TensorType.F32
    block_size, _ = gguf.GGML_QUANT_SIZES[_TensorType.Q8_0]
    return _TensorType.Q8_0 if dtype == "q8_0" and tensor.shape[-1] % block_size == 0 else _TensorType.F16


def _serialize_header(writer: gguf.GGUFWriter) -> bytes:
    """Return everything before the tensors' data. The library itself writes only to a path, and not atomically."""
    buffer: Any = io.BytesIO()
    writer.fout, writer.state = [buffer], gguf.WriterState.EMPTY
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.write_padding(buffer, buffer.tell())
    return buffer.getvalue()


def _add_tokenizer(writer: gguf.GGUFWriter, layout: ChatLayout) -> None:
    tokenizer, markup = layout.tokenizer, "".join(dataclasses.astuple(layout.template))
    if not (definition := tokenizer.get_definition()):
        raise UnsupportedExportError("its tokenizer is not a byte-level BPE")
    vocabulary = build_vocabulary(msgspec.json.decode(definition), layout.model.vocabulary_size, markup)
    if vocabulary.has_nfc:
        logger.warning("The tokenizer normalizes text to NFC, and llama.cpp and Ollama do not. Send them text in NFC.")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(vocabulary.pre_tokenizer)
    writer.add_token_list(vocabulary.tokens)
    writer.add_token_types(vocabulary.token_types)
    writer.add_token_merges(vocabulary.merges)
    writer.add_eos_token_id(layout.end_token)
    writer.add_bos_token_id(layout.model.eos_token if tokenizer.bos_token_id is None else tokenizer.bos_token_id)
    writer.add_add_bos_token(False)  # the template's prefix has it, if the model needs it
    writer.add_chat_template(layout.template.render_jinja())
    writer.add_array("tokenizer.ggml.suppress_tokens", layout.control_tokens)  # `gguf` has no method for this key


def _add_sampling_defaults(writer: gguf.GGUFWriter, settings: ReplySettings) -> None:
    writer.add_sampling_top_k(settings.top_k)
    writer.add_sampling_top_p(settings.top_p)
    writer.add_sampling_min_p(0.0)
    writer.add_sampling_temp(settings.temperature)
