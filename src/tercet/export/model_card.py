"""The model card, and the list of what an export omits. Neither includes any training text, setting or path."""

import json

from tercet.export.source import ExportSource

OMITTED_FEATURES = {
    "recitation guard": "a reply may repeat a training message",
    "offensive guard": "a reply may contain offensive words",
    "repetition guard": "a reply may repeat itself or an earlier turn",
    "placeholder filter": "a reply may contain a placeholder such as `<phone>`",
    "MMI ranking": "a reply is one sample, not the best of several",
    "likeness ranking": "a personal bot's reply is not matched to the person's style",
    "memory": "a bot that was trained with `--memory` cannot look up its chats",
}

_CARD = """\
---
library_name: transformers
pipeline_tag: text-generation
tags: [conversational, tercet]
{base_field}---

# Chat model

{origin} The weights are in float32.

```python
from transformers import AutoModelForCausalLM, AutoTokenizer

name = "NAME"  # the path of this directory, or its name on the model hub
tokenizer = AutoTokenizer.from_pretrained(name, subfolder="forward")
model = AutoModelForCausalLM.from_pretrained(name, subfolder="forward")
messages = [{{"role": "user", "content": "Hi!"}}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
tokens = model.generate(**inputs, max_new_tokens=64)[0, inputs["input_ids"].shape[1] :]
reply = tokenizer.decode(tokens, skip_special_tokens=True)
```

The chat template ignores system messages. {directions}

## Limitations

A model can reproduce its training data, so anyone who has these weights may be able to extract some of it.
These features run only in Tercet:

{omitted_features}
"""
_DIRECTIONS = (
    "`forward/` generates replies. `backward/` reads the turns in reverse, and scores a history given a reply."
)


def render_model_card(source: ExportSource) -> str:
    """The only variable text is a hub name, which has no character that is markup in YAML or in a code span."""
    base = f"`{source.hub_base}`" if source.hub_base else "a local model"
    if source.is_from_scratch:
        origin = "Trained from scratch with Tercet. Its tokenizer consists of frequent strings of the training text."
    elif source.window:
        origin = f"Fine-tuned from {base} with Tercet. The base model's licence applies."
    else:
        origin = f"Exported from {base} with Tercet. That model's licence applies."
    return _CARD.format(
        base_field=f"base_model: {json.dumps(source.hub_base)}\n" if source.hub_base else "",
        origin=origin,
        directions=_DIRECTIONS if "backward" in source.directories else "`forward/` holds the model.",
        omitted_features="\n".join(f"- The {name}. Without it, {effect}." for name, effect in OMITTED_FEATURES.items()),
    )
