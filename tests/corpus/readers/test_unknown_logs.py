"""A chat log in an unknown dialect is detected, and other text with timestamps is not."""

import pytest

from tercet.corpus.readers.formats import FORMATS, find_exports
from tercet.corpus.readers.unknown_logs import is_chat_log
from tercet.errors import InputError

TEXTS = ["is the kiln hot?", "not yet", "call me on 202 555 0143", "will do", "bring the glaze", "fine"]


def format_log(template, names=("Ann", "Bo Reed"), texts=TEXTS):
    lines = [template.format(minute=10 + i, name=names[i % len(names)], text=text) for i, text in enumerate(texts)]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    "template",
    [
        "[19:{minute}] <{name}> {text}",
        "(7:{minute}:00 PM) {name}: {text}",
        "2024-03-09T19:{minute}:00Z | {name} | {text}",
        "2024-03-09 19:{minute}:00\t{name}\t{text}",
        "9 mars 2024 19h{minute} ~ {name} : {text}",
        "Sat, Mar 9, 2024 at 7:{minute} PM {name}: {text}",
        "{name} ({minute}/03/2024 19:02): {text}",
        "{name}, [09.03.2024 19:{minute}]\n{text}\n",
        "2024年3月9日 19:{minute}:00 {name}\n{text}\n",
    ],
)
@pytest.mark.parametrize("names", [("Ann", "Bo Reed"), ("민수", "+82 10-5550-0143")])
def test_chat_logs_are_detected(template, names):
    assert is_chat_log(format_log(template, names))


@pytest.mark.parametrize(
    "text",
    [
        "At 9:30 Ann said: the kiln is hot.\nWe waited.\n" * 9,
        format_log("{name}: {text}"),
        format_log("2024-03-{minute} 21:00\n{text}\n"),
        format_log("2024-03-{minute} 08:00 {name}: I slept well!", ("Morning", "Mood")),
        format_log("March {minute}, 2024 21:00 {name}\nI slept well!", ("Monday", "Tuesday")),
        format_log("{minute}\n00:05:{minute},000 --> 00:05:{minute},900\n{name}: {text}\n"),
        format_log("{name}: 2024-03-09  19:{minute}:00\nInstall: glaze (1.0)!", ("Start-Date", "End-Date")),
        format_log("[00:00:{minute}] {name}: {text}"),
        format_log("2024-03-09 19:{minute}:00,123 {name}: {text}", ("INFO", "ERROR")),
        format_log("Mar 9 19:{minute}:00 studio {name}: session opened", ("cron", "sshd")),
        format_log("[19:{minute}:00] {name}: compiled 12 modules", ("webpack", "vite")),
    ],
)
def test_other_text_is_not_detected(text):
    assert not is_chat_log(text)


def test_unknown_log_is_rejected_with_a_remedy(tmp_path):
    (tmp_path / "chat.txt").write_text(format_log("[19:{minute}] <{name}> {text}"))
    for strict in (True, False):
        with pytest.raises(InputError, match="CSV with the columns time, speaker and text"):
            find_exports(tmp_path / "chat.txt", strict=strict)


@pytest.mark.parametrize(
    "text",
    [
        "The kiln cooled overnight.\n\nWe opened it at noon.\n",
        "From here the road climbs.\nNote: it is steep.\n",
        "A line.\n" * 6 + "3/9/24, 7:02 PM - Ann: hi\n3/9/24, 7:03 PM - Bo: hi\n[Ann] [7:02 PM] hi\n",
        "2024-03-09 19:02:00 - INFO: started\n2024-03-09 19:03:00 - ERROR: stopped\n",
        "Each program has\nits own input, output, and errors\nthat it keeps apart.\nSo they say.\n",
        '{"text": "He said \\"turns\\": [no]", "ts": 5, "turns": 2, "title": "A", "subreddit": "b"}\n',
        "2024.03.09 Saturday\n09:00 I lit the kiln.\n12:00 I had lunch.\n18:00 I let it cool.\n",
        "text\nThe kiln cooled.\n",
        "id,text,label\n1,The kiln cooled.,0\n",
        "title,author,text\nKilns,Ann,The kiln cooled.\n",
        "My Canon EOS broke\t0\n" + "A fine lens\t1\n" * 9,
    ],
)
def test_documents_are_not_detected_as_exports(text, tmp_path):
    (tmp_path / "notes").write_text(text)
    assert not find_exports(tmp_path / "notes", strict=False).sources
    with pytest.raises(InputError, match=", ".join(FORMATS)):
        find_exports(tmp_path / "notes")
