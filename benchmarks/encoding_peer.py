"""The peer of `encoding`: `python -m benchmarks.encoding_peer MODEL TOKENIZER BATCH_SIZE SENTENCES OUTPUT`.

It does what sentence-transformers' int8 backend does: sort by length, run ONNX Runtime, and average the states. It
does not import that library, whose backend requires transformers 4, and whose import of torch would take seconds.
"""

import itertools
import json
import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer


class OnnxEncoder:
    def __init__(self, model_file, tokenizer_file, batch_size):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = os.process_cpu_count()
        self.session = onnxruntime.InferenceSession(model_file, options, ["CPUExecutionProvider"])
        self.tokenizer, self.batch_size = Tokenizer.from_file(str(tokenizer_file)), int(batch_size)
        self.tokenizer.no_padding()

    def encode_sentences(self, sentences):
        sequences = [encoding.ids for encoding in self.tokenizer.encode_batch_fast(sentences)]
        order, vectors = np.argsort(list(map(len, sequences))), []
        for indices in itertools.batched(order, self.batch_size):
            lengths = np.array([len(sequences[index]) for index in indices])
            mask = np.arange(lengths.max()) < lengths[:, None]
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate([sequences[index] for index in indices])
            inputs = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": np.zeros_like(ids)}
            vectors.append((self.session.run(None, inputs)[0] * mask[..., None]).sum(1))
        sums = np.concatenate(vectors)[np.argsort(order)]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    *arguments, input_file, output_file = sys.argv[1:]
    np.save(output_file, OnnxEncoder(*arguments).encode_sentences(json.loads(Path(input_file).read_text())))
