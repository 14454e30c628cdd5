import json
import sys
import types

import pytest

from tercet.thinking.train.reward_fingerprint import compute_reward_fingerprint

IMPORTS = "import dataclasses, functools, itertools, math, re, types, numpy as np, torch\n"
# Each source defines `reward`, whose result depends on the number that replaces VALUE. Some also have mutable state.
SOURCES = {
    "constant": "reward = lambda text: VALUE * len(text)",
    "nested code": "reward = lambda text: sum(VALUE for word in text.split() if word in {'a', 'b', 'c'})",
    "default": "def reward(text, weight=VALUE): return weight",
    "keyword default": "def reward(text, *, weight=VALUE): return weight",
    "closure": "reward = (lambda weights: lambda text: weights[0])([VALUE])",
    "global": "WEIGHTS = {word: VALUE for word in {'a', 'b', 'c'}}\nreward = lambda text: WEIGHTS.get(text, 0)",
    "global of nested code": "WEIGHT = VALUE\nreward = lambda text: sum(WEIGHT for _ in text)",
    "recursion": "def count(n): return VALUE + count(n - 1) if n else 0\nreward = lambda text: count(len(text))",
    "partial argument": "reward = functools.partial(lambda weight, text: weight, VALUE)",
    "partial keyword": "reward = functools.partial(lambda text, weight: weight, weight=VALUE)",
    "partial function": "reward = functools.partial(lambda weight, text: weight * VALUE, 1)",
    "built-in method": "reward = 'aVALUE'.count",
    "pattern": "PATTERN = re.compile('aVALUE')\nreward = lambda text: len(PATTERN.findall(text))",
    "array": "WEIGHTS = np.full(3, VALUE)\nreward = lambda text: WEIGHTS.sum()",
    "tensor": "WEIGHTS = torch.full((3,), VALUE)\nreward = lambda text: WEIGHTS.sum()",
    "namespace": "config = types.SimpleNamespace(weight=VALUE)\nreward = lambda text: config.weight",
    "cache decorator": "reward = functools.cache(lambda text: VALUE)",
    "library decorator": "reward = torch.no_grad()(lambda text: VALUE)",
    "iterator": "indices = itertools.count()\nreward = lambda text: VALUE + next(indices)",
    "other module": """
helpers = types.ModuleType("helpers")
helpers.score_text = lambda text: VALUE
reward = lambda text: helpers.score_text(text)
""",
    "nested class": """
def reward(text):
    class Config:
        weight = VALUE
    return Config.weight
""",
    "global counter": """
call_count = 0
def count_call():
    global call_count
    call_count += 1
def reward(text):
    count_call()
    return VALUE * (call_count > 0)
""",
    "closure state": """
def create_reward(weight):
    call_count, texts, cache = 0, [], {}
    def score_text(text):
        nonlocal call_count
        call_count += 1
        texts.append(text)
        cache[text] = weight
        return cache[text]
    return score_text
reward = create_reward(VALUE)
""",
    "callable object": """
class Reward:
    def __init__(self, weight):
        self.weight, self.call_count, self.cache = weight, 0, {}
    def __call__(self, text):
        self.call_count += 1
        self.cache[text] = self.weight
        return self.weight
reward = Reward(VALUE)
""",
    "bound method": """
@dataclasses.dataclass(slots=True)
class Scorer:
    weight: int
    texts: list = dataclasses.field(default_factory=list)
    def score_text(self, text):
        self.texts.append(text)
        return self.weight
reward = Scorer(VALUE).score_text
""",
    "inherited property": """
class Base:
    @property
    def weight(self):
        return VALUE
class Reward(Base):
    def __call__(self, text):
        return super().weight
reward = Reward()
""",
    "lazily loaded model": """
class Reward:
    @functools.cached_property
    def model(self):
        return torch.nn.Linear(VALUE, 1)
    def __call__(self, text):
        return self.model.weight.sum()
reward = Reward()
""",
    "torch module": """
class Reward(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def forward(self, text):
        return VALUE * self.layer(torch.ones(2))
reward = Reward()
""",
}


def build_reward(source, value, file_name="rewards.py"):
    namespace = {"__name__": "rewards", "__file__": file_name}
    exec(compile(IMPORTS + source.replace("VALUE", str(value)), file_name, "exec"), namespace)
    return namespace["reward"]


@pytest.fixture(autouse=True)
def rewards_module(monkeypatch):
    """`dataclasses` looks up the module of a class."""
    monkeypatch.setitem(sys.modules, "rewards", types.ModuleType("rewards"))


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_fingerprint_depends_on_the_computation(source):
    assert compute_reward_fingerprint(build_reward(source, 2)) != compute_reward_fingerprint(build_reward(source, 3))


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_fingerprint_is_independent_of_location_and_state(source):
    relocated_reward = build_reward("\n\n" + source, 2, "other/file.py")
    for _ in range(20):  # enough calls for the interpreter to specialize the bytecode
        relocated_reward("a b")
    assert compute_reward_fingerprint(relocated_reward) == compute_reward_fingerprint(build_reward(source, 2))


def test_fingerprint_distinguishes_library_functions():
    sources = ["reward = len", "reward = str.islower", "reward = str.isupper"]
    for function in ("math.sqrt", "math.log", "np.sqrt", "np.log", "re.findall", "re.split"):
        sources.append(f"function = {function}\nreward = lambda text: function(text)")
    assert len({compute_reward_fingerprint(build_reward(source, 0)) for source in sources}) == len(sources)


def test_fingerprint_is_equal_in_a_new_process(run_python):
    script = """
import json, sys
from tercet.thinking.train.reward_fingerprint import compute_reward_fingerprint

for source in json.load(sys.stdin):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    print(compute_reward_fingerprint(namespace["reward"]))
"""
    sources = [IMPORTS + source.replace("VALUE", "2") for source in SOURCES.values()]
    actual = run_python("-c", script, input=json.dumps(sources), PYTHONHASHSEED="1").split()
    assert actual == [compute_reward_fingerprint(build_reward(source, 2)) for source in SOURCES.values()]
