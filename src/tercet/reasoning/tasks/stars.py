"""Path finding in a star graph (Bachmann and Nagarajan, 2024): shuffled edges, the centre and the end of one arm."""

import functools
import itertools
import random
import re
from typing import NamedTuple

from tercet.reasoning.tasks.base import DEFAULT_WORDING, PEOPLE, Instance, Size, Task, normalize_sentences

_CITIES = """Rome Oslo Lima Paris London Berlin Madrid Vienna Prague Dublin Lisbon Athens Cairo Tokyo Seoul Delhi
Moscow Warsaw Geneva Zurich Milan Naples Venice Turin Munich Hamburg Bremen Lyon Nantes Porto Seville Bilbao Malaga
Bergen Riga Kyiv Minsk Sofia Zagreb Belgrade Ankara Tehran Baghdad Beirut Amman Doha Dubai Muscat Kabul Karachi Mumbai
Dhaka Hanoi Manila Jakarta Bangkok Taipei Beijing Osaka Kyoto Busan Sydney Perth Auckland Nairobi Lagos Accra Dakar
Tunis Rabat Luanda Harare Kampala Durban Quito Bogota Caracas Havana Santiago Recife Toronto Ottawa Calgary Boston
Chicago Denver Dallas Houston Miami Seattle Atlanta Detroit Memphis Leeds Bristol Oxford Glasgow Cardiff Belfast
Ghent"""
_KOREAN_CITIES = """서울 부산 대구 인천 광주 대전 울산 세종 수원 성남 안양 부천 광명 평택 안산 고양 과천 구리 오산 시흥
군포 의왕 하남 용인 파주 이천 안성 김포 화성 양주 포천 여주 가평 양평 춘천 원주 강릉 동해 태백 속초 삼척 홍천 횡성 영월
평창 정선 철원 화천 양구 인제 양양 청주 충주 제천 보은 옥천 영동 진천 괴산 단양 천안 공주 보령 아산 서산 논산 당진 금산
부여 태안 전주 군산 익산 정읍 남원 김제 무주 임실 순창 고창 목포 여수 순천 나주 광양 담양 해남 포항 경주 김천 안동 구미
영주 상주 울진 창원 진주 통영 김해 제주"""
_NODE_COUNT = 100
_HANGUL_FINAL_COUNT, _FINAL_RIEUL = 28, 8


class _Wording(NamedTuple):
    """In the templates, `a` and `b` are the names of the source and the target."""

    names: list[str]
    edges: tuple[str, ...]
    question: str
    step: str
    is_question_first: bool = False


_WORDINGS = {
    DEFAULT_WORDING: _Wording(_CITIES.split(), ("{a} leads to {b}.",), "Go from {a} to {b}.", "Walk from {a} to {b}."),
    "people": _Wording(
        PEOPLE,
        ("{a} writes to {b}.", "{b} hears from {a}.", "After {a} comes {b}.", "It is {b} whom {a} informs."),
        "How does {b} get the news from {a}?",
        "{a} passes it to {b}.",
        is_question_first=True,
    ),
    "korean": _Wording(
        _KOREAN_CITIES.split(),
        ("{a}에서 {b}{b_direction} 길이 이어집니다.",),
        "{a}에서 {b}까지 가세요.",
        "{a}에서 {b}{b_direction} 걷습니다.",
    ),
}


def _get_final_consonant(name: str) -> int:
    """Return the index of the final consonant of the last Hangul syllable of `name`, or 0 if it has none."""
    return (ord(name[-1]) - ord("가")) % _HANGUL_FINAL_COUNT


@functools.cache
def _format_sentence(template: str, source: str, target: str) -> str:
    """Fill `template`. `b_direction` is a Korean particle, whose form depends on the name."""
    return template.format(
        a=source,
        b=target,
        b_direction="로" if _get_final_consonant(target) in (0, _FINAL_RIEUL) else "으로",
    )


def generate_instance(size: Size, rng: random.Random, wording_name: str) -> Instance:
    (arm_count, arm_length), wording = size, _WORDINGS[wording_name]
    centre, *nodes = rng.sample(range(_NODE_COUNT), 1 + arm_count * arm_length)
    edges = [edge for start in range(arm_count) for edge in itertools.pairwise([centre, *nodes[start::arm_count]])]
    names, path = wording.names, edges[:arm_length]
    rng.shuffle(edges)
    templates = rng.choices(wording.edges, k=len(edges))
    prompt = [_format_sentence(template, names[a], names[b]) for template, (a, b) in zip(templates, edges, strict=True)]
    question = _format_sentence(wording.question, names[centre], names[path[-1][1]])
    prompt.insert(0 if wording.is_question_first else len(prompt), question)
    # The canonical form omits the goal, so that a held-out graph is not trained on with another goal either.
    return Instance(prompt, [_format_sentence(wording.step, names[a], names[b]) for a, b in path], str(sorted(edges)))


@functools.cache
def _compile_template(template: str) -> re.Pattern[str]:
    [pattern] = normalize_sentences(template)
    return re.compile(pattern.format(a=r"(?P<a>\w+?)", b=r"(?P<b>\w+?)", b_direction="으?로"))


def _parse_pairs(sentences: list[str], *templates: str) -> list[tuple[str, str]]:
    matches = (_compile_template(template).fullmatch(sentence) for sentence in sentences for template in templates)
    return [(match["a"], match["b"]) for match in matches if match]


def verify_answer(prompt: str, answer: str) -> bool:
    """Return whether every sentence of `answer` is a step along an edge, and the steps lead from start to goal."""
    prompt_sentences, answer_sentences = normalize_sentences(prompt), normalize_sentences(answer)
    for wording in _WORDINGS.values():
        questions, edges = (
            _parse_pairs(prompt_sentences, wording.question),
            _parse_pairs(prompt_sentences, *wording.edges),
        )
        if len(questions) == 1 and len(edges) == len(prompt_sentences) - 1:
            [(node, goal)], steps = questions, _parse_pairs(answer_sentences, wording.step)
            sources, targets = [a for a, _ in steps], [b for _, b in steps]
            is_connected = [*sources, goal] == [node, *targets]
            return len(steps) == len(answer_sentences) and is_connected and set(steps) <= set(edges)
    raise ValueError("expected edges and one question")


TASK = Task(
    name="stars",
    generate_instance=generate_instance,
    verify_answer=verify_answer,
    is_valid_size=lambda size: len(size) == 2 and min(size) >= 1 and size[0] * size[1] < _NODE_COUNT,
    size_description=f"ARMSxEDGES, such as 3x4, with fewer than {_NODE_COUNT} edges in total",
    default_size="2-3x2-4",
    default_count=200_000,
    wordings=tuple(_WORDINGS),
)
