"""Seeded outputs of each kind of model, through the public API. Editing this file invalidates the cached outputs."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import tercet

from .cases import CASES, DIALOGUES, TOPICS
from .jobs import PLAN_FILE, Job
from .renames import get_batch_method, translate_keywords

type Outputs = dict[str, Any]

_CONTEXTS = [["Ann went to the farm."], ["Bo went to the store.", "Bo bought a drill."]]
_HISTORIES = [["where is the hammer?"], ["do you like plums?", "yes, very much.", "오늘 날씨 어때?"]]
_SENTENCES = ["Ann bought a goat.", "The plum was purple.", "An unseen sentence, 비가 와요."]
_REPLIES = ["it is in the shed.", "the cat is asleep."]
_LONG_TEXT = "Ann went to the farm, and then she went to the market, where she bought a plum. The plum was purple."


def probe_model(job: Job) -> Outputs:
    probes = {
        "words": _probe_words,
        "chat": _probe_chat,
        "reinforced-chat": _probe_chat,
        "space": _probe_space,
        "concepts": _probe_concepts,
        "thinking": _probe_thinker,
        "guide": _probe_guide,
        "plan": _probe_plan,
        "baseline": _probe_baseline,
    }
    return probes[CASES[job.case].kind](job)


def _probe_words(job: Job) -> Outputs:
    model = tercet.load(job.directory)
    outputs = {
        "words": list(model.words),
        "vectors": model.vectors.tolist(),
        "counts": model.counts.tolist(),
        "similar": model.similar("cat"),
        "similarity": model.similarity("cat", "plum"),
        "sentence_vector": model.sentence_vector("The cat saw a plum.").tolist(),
        "train_further": model.train_further(TOPICS, epochs=1, workers=1).vectors.tolist(),
    }
    if CASES[job.case].options.get("subwords"):
        outputs["out_of_vocabulary"] = model.similar("rabbits")
    return outputs


def _serialize_reply(reply: Any) -> Outputs:
    return {"text": reply.text, "candidates": [[item.text, item.forward, item.backward] for item in reply.candidates]}


def _probe_chat(job: Job) -> Outputs:
    outputs = {}
    for precision in ("float32", "auto"):
        model = tercet.load(job.directory, precision=precision)
        options = {"candidates": 4, "beams": 3, "max_tokens": 10, "seed": 1}
        if hasattr(model, "has_continuous_batching"):  # earlier versions have no pruning
            options["pruning"] = False
        for decode in ("mmi", "beam", "sample", "greedy"):
            replies = model.reply_batch(_HISTORIES, decode=decode, **options)
            outputs[f"{precision}.{decode}"] = list(map(_serialize_reply, replies))
        outputs[f"{precision}.backward_scores"] = model.backward_scores(_HISTORIES[0], _REPLIES)
        if job.api_format >= 4:
            outputs[f"{precision}.score_replies"] = model.score_replies(_HISTORIES[0], _REPLIES)
    return outputs


def _probe_space(job: Job) -> Outputs:
    space = tercet.load(job.directory)
    vectors = space.encode(_SENTENCES)
    outputs = {"encode": vectors.tolist(), "decode": space.decode(vectors)}
    if job.api_format >= 2:
        outputs["sentences"] = space.sentences(_LONG_TEXT)
        outputs["decode_sampled"] = space.decode(vectors[:, : space.meaning_width], temperature=0.8, seed=1)
    if Path(job.directory, "codebooks.safetensors").exists():
        codes = space.quantize(vectors)
        outputs |= {"quantize": codes.tolist(), "dequantize": space.dequantize(codes).tolist()}
    return outputs


def _probe_concepts(job: Job) -> Outputs:
    model = tercet.load(job.directory)
    predictions = model.predict(_CONTEXTS, sentences=2, seed=1)
    outputs = {
        "generate": model.generate(_CONTEXTS[0], seed=2),
        "predict": [[[item.text, item.concept.tolist()] for item in row] for row in predictions],
    }
    if job.api_format >= 2:
        outputs["score"] = model.score(_CONTEXTS[0], _SENTENCES)
    return outputs


def _serialize_plan(plan: Any) -> Outputs:
    """Return the plan as saved, without the fields that depend on the plan format."""
    with tempfile.TemporaryDirectory() as directory:
        plan.save(path := Path(directory, PLAN_FILE))
        return json.loads(path.read_text("utf-8")) | {"format": None, "encoder": None}


def _probe_thinker(job: Job) -> Outputs:
    model, is_dialogue = tercet.load(job.directory), CASES[job.case].corpus == DIALOGUES
    contexts = _HISTORIES if is_dialogue else _CONTEXTS
    options = {
        "default": {},
        "steered": {"sentences": 2, "toward": _SENTENCES[:1], "away": _SENTENCES[1:2]},
        "pinned": {"sentences": 3, "pins": {-1: _SENTENCES[1]}, "pin_strength": 2.0},
        "ranked": {"sentences": 3, "plans": 2, "evenness": 0.5},
    }
    plans = {name: model.plan(contexts[0], seed=1, **translate_keywords(**value)) for name, value in options.items()}
    outputs = {f"plan.{name}": _serialize_plan(plan) for name, plan in plans.items()}
    outputs["score"] = model.score(contexts[0], _SENTENCES)
    outputs["outline"] = model.outline(plans["steered"])
    outputs["generate"] = get_batch_method(model, "generate")(contexts, sentences=2, drafts=2, seed=1)
    float32_model = tercet.load(job.directory, precision="float32")
    outputs["float32.speak"] = float32_model.speak(plans["pinned"], drafts=2, seed=1)
    if is_dialogue:
        outputs["reply"] = _serialize_reply(model.reply(contexts[0], candidates=3, max_tokens=10, seed=1))
    elif not CASES[job.case].options.get("end_to_end"):  # which changes the encoder
        keywords = translate_keywords(decoder_space=job.dependency_directory)
        outputs["decoder_space"] = model.speak(plans["steered"], drafts=2, seed=1, **keywords)
    return outputs


def _probe_guide(job: Job) -> Outputs:
    """Select the guide both by its directory and by its name under the model's `guides/`."""
    with tempfile.TemporaryDirectory() as directory:
        model_directory = shutil.copytree(job.dependency_directory, Path(directory, "model"))
        shutil.copytree(job.directory, Path(model_directory, "guides", "short"))
        model = tercet.load(model_directory)
        return {
            "plan": _serialize_plan(model.plan(_CONTEXTS[0], sentences=3, guide=job.directory, seed=1)),
            "generate": model.generate(_CONTEXTS[0], sentences=2, guide="short", seed=1),
        }


def _probe_plan(job: Job) -> Outputs:
    model, plan = tercet.load(job.dependency_directory), tercet.Plan.load(Path(job.directory, PLAN_FILE))
    outputs = {
        "load": _serialize_plan(plan),
        "speak": model.speak(plan, drafts=2, seed=1),
        "replan": _serialize_plan(model.replan(plan, 1, seed=2)),
    }
    plan.pin(0, _SENTENCES[0])
    plan.clear(1)
    return outputs | {"speak_edited": get_batch_method(model, "speak")([plan], drafts=2, seed=3)}


def _probe_baseline(job: Job) -> Outputs:
    model = tercet.load(job.directory)
    return {
        "greedy": model.generate(_CONTEXTS[0], sentences=2, temperature=0),
        "sampled": get_batch_method(model, "generate")(_CONTEXTS, sentences=2, seed=1),
    }
