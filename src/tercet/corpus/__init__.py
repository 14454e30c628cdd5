"""Reading input files as documents, sentences and dialogues."""
