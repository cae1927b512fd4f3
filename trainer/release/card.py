"""An export's model card. Whatever a user or a model wrote is in a code block, where no markup counts."""

import re
import textwrap

import yaml

from ..lineage.records import ExportRecord
from ..tracking.text import printable

_LOCAL_PATH = re.compile(r"(?<![\w:/.<~}-])/(?:[\w.@+-]+/)+(?=[\w.@+-])")

_USE = """\
## Use

```sh
weightloop ask FOLDER "QUESTION"
weightloop serve FOLDER
```

Both prompt the model as it was trained, and run its tools. An agent that needs a database takes `--database`.
Without weightloop, `prompt.json` holds the chat template's arguments, and running any tool is up to you:

```python
import json

from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

folder, question = "FOLDER", "QUESTION"
tokenizer = AutoTokenizer.from_pretrained(folder)
model = AutoModelForCausalLM.from_pretrained(folder, dtype="{dtype}")
with open(f"{{folder}}/prompt.json") as file:
    prompt = json.load(file)
for message in prompt["conversation"]:
    message["content"] = message["content"].replace("{{prompt}}", question)
inputs = tokenizer.apply_chat_template(**prompt, add_generation_prompt=True, return_tensors="pt")
output = model.generate(**inputs, generation_config=GenerationConfig.from_pretrained(folder), max_new_tokens={tokens})
print(tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
```"""


class _Readable(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def model_card(export: ExportRecord) -> str:
    metadata = {"library_name": "transformers" if export.merged else "peft", "tags": ["weightloop"]}
    if export.revision:  # A folder has none, and is not on the Hub.
        metadata["base_model"] = export.base
    kind = f"A merged model in {export.precision}" if export.merged else "A LoRA adapter"
    identity = {"checkpoint": export.name, "base": export.base, "revision": export.revision}
    sections = [
        f"---\n{yaml.safe_dump(metadata | {'pipeline_tag': 'text-generation'})}---",
        f"# {kind}, exported by weightloop",
        _block("\n".join(f"{key}: {value}" for key, value in identity.items() if value)),
        "## Evidence",
        *_evidence(export),
        "## Agent",
        _block(yaml.dump(_agent(export), Dumper=_Readable, sort_keys=False, allow_unicode=True)),
        _USE.format(
            dtype="bfloat16" if export.precision == "bf16" else "float32", tokens=export.agent["max_turn_tokens"]
        ),
    ]
    if export.merged and export.precision == "fp32":
        sections.append(
            "Load these weights in fp32 (in vLLM, `--dtype float32`). Rounding them to the nearest bf16 can undo much "
            "of the training; for bf16, export again with `hardware.precision=bf16`."
        )
    return "\n\n".join(sections) + "\n"


def _evidence(export: ExportRecord) -> list[str]:
    if export.evidence is None:
        return ["None: this adapter has not been through the gate of a run."]
    paragraphs = [export.training or "", export.evidence.sentence(), *(p.describe() for p in export.evidence.probes)]
    parts = [
        f"The gate's decision was **{export.evidence.decision}**. Its gain is against the checkpoint before it, on "
        "held-out tasks; its probes are against the base model. `weightloop.json` has every figure.",
        _block("\n\n".join(textwrap.fill(paragraph, 110) for paragraph in paragraphs if paragraph)),
    ]
    if signed := export.sign_off:
        reason = f"\nreason: {signed.reason}" if signed.reason else ""
        return [*parts, f"It was promoted on {signed.at:%Y-%m-%d}.", _block(f"by: {signed.by}{reason}")]
    return [*parts, "No sign-off came with it."]


def _agent(export: ExportRecord) -> object:
    """Without the servers behind the tools, whose addresses are nobody else's business."""
    shown = {key: value for key, value in export.agent.items() if value and key != "mcp"}
    tools = [tool["function"]["name"] for tool in export.tools]
    return shown | ({"tools": tools} if tools else {})


def _block(text: str) -> str:
    text = _LOCAL_PATH.sub(".../", printable(text)).rstrip()
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
