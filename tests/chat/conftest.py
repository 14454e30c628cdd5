import datetime
import random

import pytest

import tercet

_TOPICS = ["tennis", "pizza", "chess", "jazz", "camping", "coffee", "anime", "hockey"]


@pytest.fixture(scope="session")
def build_chats():
    """Dated dialogues in which Me answers the same questions formally to Boss, and in bursts to Kim."""

    def build_dialogues(count, first_day=0, topics=_TOPICS):
        rng, dialogues = random.Random(first_day), []
        for day in range(first_day, first_day + count):
            partner, topic = rng.choice(["Boss", "Kim"]), rng.choice(topics)
            reply = f"Yes, I enjoy {topic}." if partner == "Boss" else f"omg yes\nlove {topic} haha"
            date = (datetime.datetime(2024, 1, 1) + datetime.timedelta(day)).isoformat()
            turns = [f"do you like {topic}?", reply]
            dialogues.append({"turns": turns, "weights": [0, 1], "speakers": [partner, "Me"], "dates": [date] * 2})
        return dialogues

    return build_dialogues


@pytest.fixture(scope="session")
def personal_directory(tmp_path_factory, build_chats, write_jsonl):
    directory = tmp_path_factory.mktemp("personal")
    file = write_jsonl(directory / "chats.jsonl", build_chats(200))
    tercet.train_chat(file, directory / "bot", speaker="me", base="scratch-tiny", epochs=12, window=96)
    return directory / "bot"
