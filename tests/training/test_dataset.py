import hashlib
import itertools
from unittest import mock

import msgspec
from hypothesis import given
from hypothesis import strategies as st

from tercet.training.dataset import build_dataset, count_texts
from tercet.training.distributed import DistributedContext
from tercet.training.fingerprint import FingerprintHasher


@given(documents=st.lists(st.lists(st.text(max_size=9), max_size=3), max_size=40), batches_per_step=st.integers(1, 4))
def test_shards_partition_the_records(tmp_path_factory, documents, batches_per_step):
    records = [[str(index), *texts] for index, texts in enumerate(documents)]
    distributed, hasher = DistributedContext("cpu", batches_per_step), FingerprintHasher("toy", {})
    with mock.patch("tercet.training.dataset._SHARD_CHARACTERS", 20):
        dataset, fingerprint = build_dataset(
            tmp_path_factory.mktemp("dataset"), distributed, hasher, lambda: records, list[str], count_texts
        )
    shards = list(map(dataset.read_shard, range(dataset.round_count * batches_per_step)))
    assert sorted(itertools.chain(*shards)) == sorted(records) and dataset.read_sample() == records
    assert max(map(len, shards)) - len(shards[dataset.shard_count - 1]) <= 1
    assert fingerprint == hashlib.sha256(msgspec.json.encode(["toy", {}, records])).hexdigest()
