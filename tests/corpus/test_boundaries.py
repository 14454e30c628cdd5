"""Sentence boundaries that sentencex alone gets wrong."""

import textwrap

import pytest

from tercet.corpus.sentences import split_sentences

CASES = [
    ["We lost again :( and it rained.", "Nobody came.", "The pie was good :) at least."],
    ["So sad :-( really.", "It is over.", "See you ;-) soon."],
    ["I miss you <3 a lot.", "Write back.", "Two is > one."],
    ['The screen is 27" across.', "It is heavy.", 'The old one was 19" only.'],
    ["He is 6' 2\" tall.", "She is shorter.", "She is 5' 4\" or so."],
    ['She said "Wait. I am 30" and left.', "We stayed (it was late. It was dark) inside."],
    ["“Can we stop here?” I asked.", "He kept driving."],
    ['"Run!" Maria shouted back.', "We ran."],
    ['"Who is there?" Mr. Lee asked nervously.', "Nobody answered."],
    ['"Stop!"', "He said nothing."],
    ['"Are you sure?"', "I asked her sister about it later."],
    ["—¿Vienes con nosotros? —dijo el niño.", "Ella sonrió."],
    ["— Ты идёшь? — спросила мама.", "Я не ответил."],
    ["Das Zimmer kostet 70 Euro zzgl. Kurtaxe.", "Wir kommen ggf. Montag, d. h. Ende Mai."],
    ["Kaffee inkl. Kuchen.", "Danke."],
    ["La Sra. Ruiz vive en la Avda. Norte.", "Es muy amable."],
    ["Nous avons vu Mme. Petit et le chien.", "Il est grand."],
    ["Мы живём на ул. Садовой.", "Это не далеко."],
]
PARAGRAPHS = [
    ["Η βάρκα έφυγε νωρίς το πρωί από το μικρό λιμάνι και γύρισε αργά το βράδυ γεμάτη ψάρια.", "Όλοι χάρηκαν."],
    [
        "Am Morgen brachte der Nachbar Äpfel, Birnen, Pflaumen, Nüsse, Kartoffeln, Zwiebeln, Karotten, Kürbisse, "
        "Bohnen, Erbsen, Gurken, Tomaten und Kräuter vorbei.",
        "Wir haben uns sehr gefreut.",
    ],
    [
        "이른 아침에 우리는 강가로 내려가서 배를 댈 만한 곳을 한참 동안 찾아다녔지만 밤사이 불어난 물 때문에 "
        "마땅한 자리를 끝내 찾지 못하고 집으로 돌아왔다.",
        "장화가 필요했다.",
    ],
]


def split_normalized(text):
    return [" ".join(sentence.split()) for sentence in split_sentences(text)]


@pytest.mark.parametrize("sentences", CASES, ids=lambda sentences: sentences[0])
def test_sentences_are_recovered(sentences):
    assert split_normalized(" ".join(sentences)) == sentences


@pytest.mark.parametrize(("sentences", "line_length"), list(zip(PARAGRAPHS, (40, 60, 32), strict=True)))
def test_hard_wrapping_adds_no_boundary(sentences, line_length):
    assert split_normalized(textwrap.fill(" ".join(sentences), line_length)) == sentences


def test_lines_of_a_list_stay_separate():
    lines = ["Things to pack for the long weekend at the lake house", "Towels", "Sun cream", "Книга"]
    assert split_normalized("\n".join(lines)) == lines
