import json
import shutil

import pytest
import tokenizers
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

import tercet
from tercet.chat.layout import ChatLayout, assign_roles
from tercet.chat.template import ChatTemplate
from tercet.corpus.dialogues import Dialogue
from tercet.engines import wrap_tokenizer
from tercet.lm.model import LanguageModel
from tercet.lm.packing import pack_examples
from tercet.storage import read_manifest, write_directory_atomically
from tercet.storage.manifest import MODEL_FORMAT

TURNS = ["where is the hammer?", "it is in the shed.", "오늘 날씨 어때?"]
REASONING = (  # as in Qwen3, only the reply starts with an empty reasoning block
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}"
    "{% if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}{% endif %}"
)
INSTRUCTION = (  # as in Mistral, a user's turn has no end token
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}{{ '[INST] ' + m.content + ' [/INST]' }}"
    "{% else %}{{ ' ' + m.content + eos_token }}{% endif %}{% endfor %}"
)
DIALOGPT = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"


def apply_template(tokenizer, turns):
    messages = [{"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, enable_thinking=False)["input_ids"]


@pytest.mark.parametrize("template", [{}, {"template": REASONING}, {"template": DIALOGPT}])
def test_prompt_equals_the_tokenizer_template(save_base, template):
    chat = tercet.ChatModel.load(save_base(**template), precision="float32")
    for turns in (TURNS[:1], TURNS):
        assert chat.layout.build_prompt(turns, 200) == (apply_template(chat.tokenizer.source, turns), turns)


def test_prompt_equals_the_template_of_a_sentencepiece_tokenizer(build_random_model):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first")
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=["</s>", "<s>", "<turn>"], show_progress=False)
    backend.train_from_iterator([*TURNS, "\n", "user", "assistant"], trainer)
    template = "{{ bos_token }}{% for m in messages %}{{ '<turn>' + m.role + '\n' + m.content + '</s>' }}{% endfor %}"
    template += "{{ '<turn>assistant\n' }}"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="</s>", bos_token="<s>", chat_template=template
    )
    layout = ChatLayout.from_model(LanguageModel(build_random_model().network, tokenizer))
    assert layout.build_prompt(TURNS, 200)[0] == apply_template(tokenizer, TURNS)
    assert layout.adapt_for_training().template.prefix == "<s>"


@pytest.mark.parametrize("template", [{}, {"template": REASONING}, {"template": INSTRUCTION}, {"template": DIALOGPT}])
def test_rendered_template_parses_to_itself(save_base, template):
    tokenizer = AutoTokenizer.from_pretrained(save_base(**template))
    parsed, expected = ChatTemplate.parse_tokenizer(wrap_tokenizer(tokenizer)), apply_template(tokenizer, TURNS)
    tokenizer.chat_template = parsed.render_jinja()
    assert ChatTemplate.parse_tokenizer(wrap_tokenizer(tokenizer)) == parsed
    assert apply_template(tokenizer, TURNS) == expected


def test_only_contents_and_end_tokens_are_scored(save_base):
    layout = tercet.ChatModel.load(save_base(), precision="float32").layout
    decode = layout.tokenizer.decode
    examples = layout.build_examples([Dialogue(TURNS)], 256)
    assert decode(pack_examples(examples, layout.model.device).targets) == f"{TURNS[1]}<|im_end|>{TURNS[2]}<|im_end|>"
    [example] = layout.build_backward_examples(TURNS[:2], ["yes"], 256)
    assert decode(pack_examples([example], layout.model.device).targets) == f"{TURNS[1]}<|im_end|>{TURNS[0]}<|im_end|>"
    assert all(
        e.tokens[: len(layout.prefix)] == layout.prefix for e in layout.build_examples([Dialogue(TURNS * 9)], 90)
    )


def test_window_after_a_long_turn_includes_context(save_base):
    layout = tercet.ChatModel.load(save_base(), precision="float32").layout
    [example] = layout.build_examples([Dialogue(["plums " * 60 + "shed", "yes"])], 256)
    assert "plums shed<|im_end|>" in layout.tokenizer.decode(example.tokens)


def test_training_keeps_the_space_after_a_header(save_base):
    layout = tercet.ChatModel.load(save_base(template=INSTRUCTION), precision="float32").layout.adapt_for_training()
    [example], tokenizer = layout.build_examples([Dialogue(TURNS[:2])], 256), layout.tokenizer.source
    messages = [{"role": "user", "content": TURNS[0]}, {"role": "assistant", "content": TURNS[1]}]
    for template in (INSTRUCTION, layout.template.render_jinja()):
        assert example.tokens == tokenizer.apply_chat_template(messages, chat_template=template)["input_ids"]


@given(st.lists(st.booleans(), max_size=12))
def test_trained_turn_before_a_context_turn_has_the_assistant_role(is_trained):
    rows = zip(assign_roles(is_trained), is_trained, [*is_trained[1:], False], strict=False)
    assert all(is_assistant for is_assistant, is_current, is_next in rows if is_current and not is_next)
    assert assign_roles([False, False, False, True]) == assign_roles([False, True, True, True]) == [False, True] * 2


def test_long_turn_is_left_truncated_after_its_header(save_base):
    layout = tercet.ChatModel.load(save_base(), precision="float32").layout
    prompt, _ = layout.build_prompt(["plums " * 500 + "shed"], 80)
    text = layout.tokenizer.decode(prompt)
    assert (
        len(prompt) == 80 and "<|im_start|>user\n" in text and text.endswith("shed<|im_end|>\n<|im_start|>assistant\n")
    )


@pytest.mark.parametrize("options", [{}, {"template": None, "adds_bos": True}])
def test_score_replies_equals_transformers(save_base, options):
    directory, replies = save_base(**options), ["yes", "비가 와요.", ""]
    tokenizer, network = AutoTokenizer.from_pretrained(directory), AutoModelForCausalLM.from_pretrained(directory)
    end = "<|endoftext|>" if options else "<|im_end|>"
    prompt = tokenizer.encode(end.join(TURNS) + end) if options else apply_template(tokenizer, TURNS)
    chat = tercet.ChatModel.load(directory, precision="float32")
    for reply, score in zip(replies, chat.score_replies(TURNS, replies), strict=True):
        target = tokenizer.encode(reply + end, add_special_tokens=False)
        loss = network(torch.tensor([prompt + target]), labels=torch.tensor([[-100] * len(prompt) + target])).loss
        assert score == pytest.approx(-loss.item() * len(target), abs=1e-3)
    assert chat.score_replies(TURNS, []) == []
    for invalid, message in (("yes", "list of strings"), (["plums " * 2000], "at most")):
        with pytest.raises(tercet.TercetError, match=message):
            chat.score_replies(TURNS, invalid)


def test_control_tokens_stay_banned_without_the_repetition_guard(save_base):
    chat = tercet.ChatModel.load(save_base(template=REASONING), precision="float32")
    control_tokens = chat.tokenizer.source.convert_tokens_to_ids(["<|im_start|>", "<think>"])
    bias = torch.zeros(chat.forward_model.vocabulary_size).index_fill(0, torch.tensor(control_tokens), 100)
    chat.forward_model.torch_model.network.lm_head.bias = torch.nn.Parameter(bias)
    text = chat.reply(TURNS, decode="greedy", repetition_guard=False, min_tokens=9, max_tokens=9).text
    assert text and "think" not in text


def test_format_3_model_ignores_its_stored_template(chat_directory, answers, write_jsonl, tmp_path):
    """Format 3 trained DialoGPT's layout, and saved the base's template beside it."""
    directory, manifest = tmp_path / "old", read_manifest(chat_directory)
    manifest.format = 3
    del manifest.settings["backward_weight"]
    with write_directory_atomically(directory, manifest) as staging_directory:
        for direction in ("forward", "backward"):
            shutil.copytree(chat_directory / direction, staging_directory / direction)
            (staging_directory / direction / "chat_template.jinja").write_text(INSTRUCTION)
    file = write_jsonl(tmp_path / "a.jsonl", [{"turns": TURNS[:2]}])
    tercet.reinforce_chat(directory, file, tmp_path / "new")
    assert json.loads((tmp_path / "new/tercet.json").read_text())["format"] == MODEL_FORMAT
    expected = tercet.load(chat_directory).backward_scores(TURNS, ["yes"])
    for chat in (tercet.load(directory), tercet.load(tmp_path / "new")):
        assert chat.backward_weight == 1 and chat.backward_scores(TURNS, ["yes"]) == expected
        assert chat.reply(TURNS[:1], decode="greedy").text == answers[TURNS[0]]
    assert tercet.ChatModel.load(directory / "forward").reply(TURNS[:1], decode="greedy").text == answers[TURNS[0]]
