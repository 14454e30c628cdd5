"""The base class of a network that is written once, and runs on either backend."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tercet.concepts.backends import Backend
from tercet.errors import ModelError
from tercet.storage.migrations import migrate_tensor_keys

if TYPE_CHECKING:
    from torch.nn import Module as _Module
else:
    _Module = object


class Network(_Module):
    """The first constructor argument is the backend `xp`, from which a subclass takes its layers.

    Like `pathlib.Path`, the constructor returns an instance of a subclass, which also derives from `xp.Module`. With
    torch it is therefore an ordinary `torch.nn.Module`.
    """

    xp: ClassVar[Backend]

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        # `copy.deepcopy` passes the derived class, and no arguments.
        network_class: Any = cls
        return object.__new__(cls if hasattr(cls, "xp") else _derive_class(network_class, arguments[0]))

    def load_weights(self, file: Path, device: Any = "cpu") -> Self:
        """Load `file`, of any format, onto `device`, without gradients. An empty tensor adopts the stored shape."""
        tensors, expected = migrate_tensor_keys(self.xp.read_tensors(file, "cpu")), self.xp.get_tensors(self)
        mismatched_keys = (tensors.keys() ^ expected.keys()) or {
            key for key, tensor in expected.items() if tensor.shape not in (tensors[key].shape, (0,))
        }
        if mismatched_keys:
            raise ModelError(
                f"The tensor {min(mismatched_keys)} in {file} is missing, unexpected or of another shape than the "
                "model's settings define. Copy the complete model again."
            )
        self.xp.assign_tensors(self, tensors, device)
        return self


@functools.cache
def _derive_class(network_class: type, xp: Backend) -> Any:
    return type(network_class.__name__, (network_class, xp.Module), {"xp": xp, "__module__": network_class.__module__})
