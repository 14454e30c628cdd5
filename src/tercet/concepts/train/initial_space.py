"""The space that a training starts from: a new one, the one of `--from`, or SONAR."""

from tercet.concepts.backends import torch_backend
from tercet.concepts.space.embedder import SentenceEmbedder
from tercet.concepts.space.noise import NoiseEstimator
from tercet.concepts.space.prompts import choose_primer
from tercet.concepts.space.scaler import Scaler
from tercet.concepts.space.splitting import Splitter
from tercet.concepts.space.token_code import MAX_VECTOR_DIMENSION, MIN_CODE_DIMENSION, TokenCode, build_code_table
from tercet.concepts.train.settings import SpaceSettings
from tercet.concepts.train.trainable_space import TrainableDecoder, TrainableSpace
from tercet.errors import InputError, SettingError
from tercet.lm import names
from tercet.lm.custom_encoder import create_encoder
from tercet.progress import logger
from tercet.text.unicode import is_latin
from tercet.training.bases import BaseModel, initialize_embeddings, prepare_base
from tercet.training.dataset import ShardedDataset
from tercet.training.default_bases import load_decoder_base
from tercet.training.run import TrainingRun


def build_initial_space(
    run: TrainingRun, settings: SpaceSettings, splitter: Splitter, dataset: ShardedDataset[list[str]]
) -> tuple[TrainableSpace, dict[str, str], BaseModel | None]:
    """Return the space, the names of its encoder and decoder, and the decoder's base model unless it is SONAR."""
    if settings.from_model:
        return _load_initial_space(run, settings)
    if settings.sonar:
        return _build_sonar_space(run, settings, splitter)
    return _build_conditional_space(run, settings, splitter, dataset)


def _build_conditional_space(
    run: TrainingRun, settings: SpaceSettings, splitter: Splitter, dataset: ShardedDataset[list[str]]
) -> tuple[TrainableSpace, dict[str, str], BaseModel]:
    sentences = [sentence for document in dataset.read_sample() for sentence in document]
    encoder_name = settings.encoder or (names.ENGLISH_ENCODER if is_latin(sentences) else names.MULTILINGUAL_ENCODER)
    encoder = create_encoder(encoder_name, run.device)
    if encoder.dimension > MAX_VECTOR_DIMENSION:
        raise InputError(
            f"{encoder_name} has {encoder.dimension:,} dimensions, and a concept has at most {MAX_VECTOR_DIMENSION:,}. "
            "Choose an --encoder with fewer."
        )
    base = load_decoder_base(run, settings.decoder, sentences, "--decoder")
    if not base.is_pretrained and settings.decoder is None:
        initialize_embeddings(base.model, encoder)
    decoder = TrainableDecoder(base.model, encoder.dimension)
    decoder.primer = choose_primer(sentences) if base.is_pretrained and settings.lexical else ()
    token_code = None
    if settings.wording and encoder.dimension + MIN_CODE_DIMENSION <= MAX_VECTOR_DIMENSION:
        code_table = build_code_table(torch_backend, base.model.vocabulary_size).to(run.device)
        token_code = TokenCode(code_table, encoder.dimension, lambda: decoder.prompt_builder)
    elif settings.wording:
        logger.warning(
            f"The {encoder.dimension:,} dimensions of {encoder_name} leave too few for the token code (--wording), "
            "so the space has none."
        )
    run.budget.reserve_save_time(decoder, encoder.network)
    embedder = SentenceEmbedder(encoder, token_code)
    scaler = Scaler(torch_backend, embedder.dimension).to(run.device)
    noise_estimator = NoiseEstimator(torch_backend, encoder.dimension).to(run.device)
    space = TrainableSpace(embedder, scaler, lambda: decoder, splitter, noise_estimator)
    return space, {"encoder": encoder_name, "decoder": base.name}, base


def _load_initial_space(run: TrainingRun, settings: SpaceSettings) -> tuple[TrainableSpace, dict[str, str], BaseModel]:
    """The settings already have the names of its models."""
    space = TrainableSpace.load(str(settings.from_model), settings.device)
    if space.lexical and not settings.lexical:
        raise SettingError(
            f"--from continues {settings.from_model}, which has a lexical layer. Omit --no-lexical.", "lexical"
        )
    decoder = space.get_conditional_decoder()
    decoder.adapter.requires_grad_(True)
    run.budget.reserve_save_time(decoder, space.backbone.network)
    return space, {}, prepare_base(str(settings.decoder), decoder.model)


def _build_sonar_space(
    run: TrainingRun, settings: SpaceSettings, splitter: Splitter
) -> tuple[TrainableSpace, dict[str, str], None]:
    """SONAR's decoder is not trained, so there is no base model."""
    from tercet.concepts.space.sonar import SonarDecoder, SonarEncoder

    logger.warning("SONAR's weights are licensed CC-BY-NC-4.0, which forbids commercial use.")
    model_names = {
        "encoder": settings.encoder or names.SONAR,
        "decoder": settings.decoder or settings.encoder or names.SONAR,
    }
    embedder = SentenceEmbedder(SonarEncoder(model_names["encoder"], str(settings.sonar), run.device))
    scaler = Scaler(torch_backend, embedder.dimension).to(run.device)
    decoder = SonarDecoder(model_names["decoder"], str(settings.sonar), scaler)
    noise_estimator = NoiseEstimator(torch_backend, embedder.dimension).to(run.device)
    space = TrainableSpace(embedder, scaler, lambda: decoder, splitter, noise_estimator)
    return space, model_names, None
