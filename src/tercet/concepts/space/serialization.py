"""The components of a concept space, and loading them from its files."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from tercet import engines
from tercet.concepts.backends import Backend, load_torch_backend, numpy_backend
from tercet.concepts.space.decoder import ConditionalDecoder, Decoder
from tercet.concepts.space.embedder import SentenceEmbedder
from tercet.concepts.space.lexical import LEXICAL_FILE, LexicalEncoder, LexicalLayer
from tercet.concepts.space.lexical_network import LexicalNetwork
from tercet.concepts.space.noise import NoiseEstimator
from tercet.concepts.space.quantizer import Quantizer
from tercet.concepts.space.scaler import Scaler
from tercet.concepts.space.splitting import Splitter
from tercet.concepts.space.token_code import TokenCode
from tercet.errors import ModelError
from tercet.inference.encoder import SentenceEncoder
from tercet.inference.examples import Tokens
from tercet.lm.names import SCRATCH_BASES
from tercet.storage import MANIFEST_FILE, Manifest, PathLike, read_manifest


@dataclass(frozen=True, eq=False, repr=False)
class SpaceComponents:
    embedder: SentenceEmbedder
    scaler: Scaler
    get_decoder: Callable[[], Decoder]  # loads it on the first call
    splitter: Splitter
    noise_estimator: NoiseEstimator
    quantizer: Quantizer | None = None
    is_decoder_pretrained: bool = True  # a decoder trained from scratch also generates text that is not language
    directory: Path = Path()  # this and `identity` are set only for a loaded space
    identity: str = ""


def compute_space_identity(manifest: Manifest) -> str:
    """Return a hash of the stored `manifest` that is equal only for copies of one trained space."""
    return hashlib.sha256(msgspec.json.encode([manifest.data, manifest.results])).hexdigest()[:16]


def load_components(
    directory: PathLike, device_name: str, precision: str | None, uses_torch: bool = False
) -> SpaceComponents:
    """Load a space for inference. It runs in NumPy on a CPU, except with `uses_torch`, in float32, or if SONAR."""
    manifest = read_manifest(directory, "space")
    device, path, language = (
        engines.resolve_device(device_name),
        Path(directory).resolve(),
        manifest.settings.get("sonar"),
    )
    if language or precision == "float32":
        engines.require_torch("SONAR" if language else "--precision float32")
    xp = load_torch_backend() if uses_torch or language or precision == "float32" or device != "cpu" else numpy_backend
    if language:
        from tercet.concepts.space import sonar

        encoder: SentenceEncoder = sonar.SonarEncoder(path / "encoder", language, device)
    else:
        encoder = engines.load_sentence_encoder(path / "encoder", device)
    manifest_bytes, lexical = _read_manifest_bytes(path), None
    if LEXICAL_FILE in manifest.files:
        encode_texts = engines.load_tokenizer(path / "decoder", "--decoder").encode_texts
        lexical = load_lexical_layer(path, xp, device, encode_texts)
        encoder = LexicalEncoder(encoder, lexical)

    @functools.cache
    def get_decoder() -> Decoder:
        if _read_manifest_bytes(path) != manifest_bytes:
            raise ModelError(f"{directory} was replaced or removed before its decoder was loaded. Load it again.")
        if language:
            return sonar.SonarDecoder(path / "decoder", language, components.scaler)
        primer = manifest.data.get("primer", ())
        return ConditionalDecoder.load_files(path, xp, encoder.dimension, device, precision or "auto", lexical, primer)

    components = assemble_components(Path(directory), manifest, xp, device, encoder, get_decoder)
    if precision is not None:
        get_decoder()  # rejects a precision that the decoder does not support
    return components


def load_lexical_layer(
    directory: Path, xp: Backend, device: str, encode_texts: Callable[[Sequence[str]], list[Tokens]]
) -> LexicalLayer:
    """Load the lexical layer of the space in `directory`. `encode_texts` is that of its decoder's tokenizer."""
    tensors = numpy_backend.read_tensors(directory / LEXICAL_FILE, "cpu")
    network = LexicalNetwork(xp, tensors["embeddings"].shape[1], len(tensors["token_rows"]))
    return LexicalLayer(network.load_weights(directory / LEXICAL_FILE, device), encode_texts)


def assemble_components(
    directory: Path,
    manifest: Manifest,
    xp: Backend,
    device: str,
    encoder: SentenceEncoder,
    get_decoder: Callable[[], Decoder],
) -> SpaceComponents:
    """Load the components in `directory` other than the encoder and the decoder."""
    files = {
        name: directory / f"{name}.safetensors"
        for name in ("noise", "wording", "codebooks")
        if f"{name}.safetensors" in manifest.files
    }
    token_code = quantizer = None
    if "wording" in files:
        table = xp.read_tensors(files["wording"], device)["table"]
        token_code = TokenCode(table, encoder.dimension, lambda: get_decoder().prompt_builder)  # type: ignore[attr-defined]
    if "codebooks" in files:
        quantizer = Quantizer(xp.read_tensors(files["codebooks"], device)["codebooks"], encoder.dimension)
    embedder, noise_estimator = SentenceEmbedder(encoder, token_code), NoiseEstimator(xp, encoder.dimension)
    if "noise" in files:
        noise_estimator.load_weights(files["noise"], device)
    else:
        xp.assign_tensors(noise_estimator, xp.get_tensors(noise_estimator), device)
    return SpaceComponents(
        embedder,
        Scaler(xp, embedder.dimension).load_weights(directory / "scaler.safetensors", device),
        get_decoder,
        Splitter.from_manifest(manifest, directory, device),
        noise_estimator,
        quantizer,
        is_decoder_pretrained=manifest.settings.get("decoder") not in SCRATCH_BASES,
        directory=directory,
        identity=compute_space_identity(manifest),
    )


def _read_manifest_bytes(directory: Path) -> bytes | None:
    file = directory / MANIFEST_FILE
    return file.read_bytes() if file.is_file() else None
