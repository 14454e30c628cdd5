"""Reply models after DialoGPT."""
