"""A sequence of records in two arrays, so that a memory-mapped file is decoded one record at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np


@dataclass(frozen=True)
class RecordTable[Record]:
    record_type: type[Record]
    data: np.ndarray  # uint8: the records' JSON, concatenated
    offsets: np.ndarray  # [records + 1], into `data`

    @classmethod
    def from_records(cls, record_type: type[Record], records: Iterable[Record]) -> "RecordTable[Record]":
        encoded = list(map(msgspec.json.encode, records))
        return cls(record_type, np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)]))

    @classmethod
    def from_tensors(
        cls, record_type: type[Record], tensors: Mapping[str, np.ndarray], name: str
    ) -> "RecordTable[Record]":
        return cls(record_type, tensors[f"{name}.data"], tensors[f"{name}.offsets"])

    def get_tensors(self, name: str) -> dict[str, np.ndarray]:
        return {f"{name}.data": self.data, f"{name}.offsets": self.offsets}

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> Record:
        start, end = self.offsets[:-1][index], self.offsets[1:][index]
        return msgspec.json.decode(self.data[start:end].tobytes(), type=self.record_type)

    def __iter__(self) -> Iterator[Record]:
        return map(self.__getitem__, range(len(self)))
