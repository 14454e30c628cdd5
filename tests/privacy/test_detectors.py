import re

import pytest

from tercet.privacy.masking import Masker

MASKER = Masker()
# By rule. Guillemets enclose a private value, and " || " separates turns.
EXAMPLES = {
    "phone": [
        "@«+204812345678901» 1030 works",
        "either «07700 900111» «07700 900222»",
        "after 6 «+447700900333»",
        "«030/23125999», sonst «0171 / 392 00 99»",
        "im «98765 12340» in Pune",
        "its «oh seven seven double oh nine double oh one two three»",
        "«공일공 구팔칠육 오사삼이»로 전화줘",
        "«０１０－１２３４－５６７８» 이거임",
    ],
    "email": [
        "«ann dot lee at gmail dot com» pls",
        "«tom.b(at)acme(dot)io»",
        "메일은 «minsu92 골뱅이 네이버 닷컴»이야",
        "«jiyoung.k 지메일»로 보내줘",
    ],
    "card": ["«4539 1488 0343 6467» exp «09/27» cvv «412»", "cvc 뭐야 || «607»"],
    "account": [
        "sort code «20-45-77» acc no «43918822»",
        "«DE89 3704 0044 0532 0130 00» thx",
        "and the routing? || «111000025»",
        "카뱅 «3333-01-2345678»로 보내줘",
    ],
    "id": [
        "my ssn is «078 05 1120»",
        "passport «LH 204817» issued 2019",
        "여권번호 «M12345678»임",
        "면허번호 «11-19-123456-01»",
    ],
    "password": [
        "what's the wifi password? || «sunflower22»",
        "whats the pw || one sec || k || «Maple!eaf9»",
        "the pasword is «velvet otter canyon»",
        "«hunter2» is the netflix password",
        "비번은 «qwer1234!»야",
        "암호는 «무지개»야",
    ],
    "code": [
        "«7391» is the pin",
        "key is in the lockbox, «three nine one seven»",
        "도어락 «일구팔사» 누르고 들어와",
        "현관 몇번이야 || «0815»",
    ],
    "token": [
        "KEY=«sk-proj-Ab3dEf9hIjKl»",
        "postgres://«admin:s3cretpw»@db.internal/app",
        "here «9f86d081884c7d659a2feaa0c55ad015»",
    ],
    "address": [
        "come to «flat 3b 17 elm grove brighton bn2 3et»",
        "«2281 n maple dr apt 4 austin tx 78701» pls",
        "«서울시 마포구 월드컵북로 396 101동 1203호»로 와",
        "우리집 «역삼동 123-45 2층»이야",
        "«105동 802호»야",
    ],
    "name": [
        "did you see «sarah mitchell»",
        "ask «Priya Venkataraman» about it",
        "어제 «이지은»이랑 밥 먹었어",
        "«임태균» 과장님이 찾으셔",
    ],
}
ORDINARY_DIALOGUES = [
    "on 2024-03-09 19:02:11 or 03-09-2024 10:00 or 09.03.2024 14 or 03/09/2024 or 20240309",
    "2024. 3. 9. 오후 7:02, 1990-2024, 2019 2020 2021 2022",
    "$1,234,567.89, 15000000원, 1 000 000 000, 5000000000, €2 500 000, 500-1000 people, +1 200 000원",
    "won 3-2, 21-19 21-15 25-23, 110-105, 3.14159265358, 0.123456789",
    "ISBN 978-3-16-148410-0, v10.0.19045.2006, 192.168.100.200, @ann, meet @5",
    "the password is wrong",
    "whats the wifi password? || no idea",
    "it's a 5 minute walk, 2 blocks down the street",
    "error code 404 again",
    "I work at yahoo, look at example.com",
    "mark said hi and so did grace",
    "비번이 뭐야? || 몰라",
    "계좌로 50000원 보냈어",
    "앞으로 3일 남았어",
    "민수야 지은이가 온대",
    "정수기 고장났어 이정도면 괜찮지",
]


@pytest.mark.parametrize(("rule", "example"), [(rule, example) for rule in EXAMPLES for example in EXAMPLES[rule]])
def test_value_is_replaced_by_its_placeholder_idempotently(rule, example):
    expected = re.sub("«.*?»", f"<{rule}>", example).split(" || ")
    assert MASKER.mask_turns(re.sub("[«»]", "", example).split(" || ")) == expected
    assert MASKER.mask_turns(expected) == expected


@pytest.mark.parametrize("dialogue", ORDINARY_DIALOGUES)
def test_ordinary_text_is_unchanged(dialogue):
    turns = dialogue.split(" || ")
    assert MASKER.mask_turns(turns) == turns


def test_values_in_long_text_are_masked():
    padding = "and then we talked about the weather for a while " * 20
    text = f"{padding}with sarah mitchell at 12 elm road, {padding}the door code is 4821 {padding}"
    assert MASKER.mask_text(text) == f"{padding}with <name> at <address>, {padding}the door code is <code> {padding}"
