"""Names of the default pretrained models, of the untrained bases, and of the inference precisions."""

ENGLISH_BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE_ENGLISH_BASE = "HuggingFaceTB/SmolLM2-360M-Instruct"
MULTILINGUAL_BASE = "Qwen/Qwen3-0.6B"
ENGLISH_DECODER = "HuggingFaceTB/SmolLM2-135M"
ENGLISH_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
ENGLISH_READER = "deepset/tinyroberta-squad2"
ENGLISH_TERM_MODEL = "minishlab/potion-base-8M"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
SONAR = "mtmlt/sonar-nllb-200-1.3B"
SCORING_MODEL = "openai-community/gpt2"

SCRATCH_BASES = ("scratch-tiny", "scratch-small", "scratch-medium", "scratch-117m", "scratch-345m", "scratch-762m")

PRECISIONS = ("auto", "int8", "float32")
