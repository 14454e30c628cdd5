"""The English sentence encoder in int8, against ONNX Runtime in int8: once loaded, and as a complete process.

The peer gets the fastest combination of a batch size and a graph: the published int8 one, or one with fused attention.
Cosines are to the float32 graph's vectors. Sentences are distinct, since Tercet encodes a duplicate only once.
"""

import itertools
import json
import sys

from huggingface_hub import hf_hub_download
from onnx import TensorProto
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model

from benchmarks.encoding_peer import OnnxEncoder
from benchmarks.harness import SCRATCH_DIRECTORY, measure_process, parse_arguments, time_call
from tercet.corpus.documents import iter_documents
from tercet.engines import load_sentence_encoder
from tercet.lm.names import ENGLISH_ENCODER
from tercet.metrics.vectors import compute_cosines

ONNX_REPOSITORY = "Xenova/all-MiniLM-L6-v2"  # an export of `ENGLISH_ENCODER`
BATCH_SIZES = (8, 32)
SAMPLE_SIZE = 128  # sentences on which the peer is selected, and cosines are measured
TERCET_SCRIPT = (
    "import json, sys, numpy; from tercet.engines import load_sentence_encoder; "
    "numpy.save(sys.argv[3], load_sentence_encoder(sys.argv[1], 'cpu').encode_sentences(json.load(open(sys.argv[2]))))"
)


def describe_rates(item_count, seconds, peer_seconds):
    rate, peer_rate = item_count / seconds, item_count / peer_seconds
    return f"{rate:,.0f} sentences per second against {peer_rate:,.0f}, {peer_seconds / seconds:.1f}×"


def write_fused_graph(float_file):
    fused_file, int8_file = (SCRATCH_DIRECTORY / f"encoder-{name}.onnx" for name in ("fused", "fused-int8"))
    if not int8_file.exists():
        optimize_model(float_file, "bert", opt_level=0).save_model_to_file(str(fused_file))
        # Without VNNI, products of 8-bit weights saturate, so `reduce_range` limits them to 7 bits.
        options = {"DefaultTensorType": TensorProto.FLOAT}
        quantize_dynamic(fused_file, int8_file, per_channel=True, reduce_range=True, extra_options=options)
    return int8_file


def time_encoder(encoder, sentences):
    encoder.encode_sentences(sentences[:8])  # warm-up
    return time_call(encoder.encode_sentences, sentences)[0]


def main():
    options = parse_arguments(__doc__, sentences=2000)
    documents = iter_documents(options.data / "stories/valid.jsonl.gz")
    sentences = list(dict.fromkeys(part for document in documents for part in document.parts))[: options.sentences]
    float_file, published_file, tokenizer_file = (
        hf_hub_download(ONNX_REPOSITORY, name)
        for name in ("onnx/model.onnx", "onnx/model_quantized.onnx", "tokenizer.json")
    )
    sample = sentences[:SAMPLE_SIZE]
    variants = itertools.product([published_file, write_fused_graph(float_file)], [tokenizer_file], BATCH_SIZES)
    peer_arguments = min(variants, key=lambda arguments: time_encoder(OnnxEncoder(*arguments), sample))
    print(f"The peer is {peer_arguments[0]}, in batches of {peer_arguments[2]}.")
    encoders = load_sentence_encoder(ENGLISH_ENCODER, "cpu"), OnnxEncoder(*peer_arguments)
    print(describe_rates(len(sentences), *(time_encoder(encoder, sentences) for encoder in encoders)))
    expected = OnnxEncoder(float_file, tokenizer_file, BATCH_SIZES[0]).encode_sentences(sample)
    cosines = (compute_cosines(encoder.encode_sentences(sample), expected).mean() for encoder in encoders)
    print("mean cosine {:.4f} against {:.4f}".format(*cosines))
    files = SCRATCH_DIRECTORY / "sentences.json", SCRATCH_DIRECTORY / "vectors.npy"
    files[0].write_text(json.dumps(sentences))
    for name, arguments in (
        ("Tercet", ["-c", TERCET_SCRIPT, ENGLISH_ENCODER]),
        ("The peer", ["-m", "benchmarks.encoding_peer", *peer_arguments]),
    ):
        process = measure_process([sys.executable, *arguments, *files])
        print(f"{name}, as a complete process: {process.seconds:.1f} s, {process.peak_mb:.0f} MB")


if __name__ == "__main__":
    main()
