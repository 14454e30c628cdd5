import pytest

import tercet


@pytest.fixture(scope="session")
def bot_directory(tmp_path_factory, save_base, write_jsonl, answers):
    """A LoRA model whose base and training file have private paths."""
    directory = tmp_path_factory.mktemp("private-directory")
    file = write_jsonl(directory / "private-chat.jsonl", [{"turns": pair} for pair in list(answers.items()) * 4])
    base = save_base(tie_word_embeddings=True).rename(directory / "private-base")
    tercet.train_chat(file, directory / "bot", base=base, epochs=1, device="cpu", precision="float32")
    return directory / "bot"
