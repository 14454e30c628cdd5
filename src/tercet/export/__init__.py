"""Export of chat models to GGUF, for llama.cpp and Ollama, and to transformers' format."""
