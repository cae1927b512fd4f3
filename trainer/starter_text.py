"""The wording and settings that `init` puts into a config."""

from dataclasses import dataclass

TEMPLATE = """\
# Try it with `weightloop check`, then train with `weightloop evolve`. Paths are relative to this file.

# This one runs on a CPU and shows that the loop works. For real gains name a larger one, such as Qwen/Qwen3-4B.
model: HuggingFaceTB/SmolLM2-135M-Instruct

tasks:
{tasks}
  # gate_share: 0.2 # Held out to accept or reject checkpoints.
  # test_share: 0.2 # Held out for the figures before and after.

{grading}

agent:
  prompt: {prompt}
{tools}
  max_turns: {turns}
  max_turn_tokens: {turn_tokens} # Raise these two if answers are cut off.
  max_tokens: {tokens}

# First the model is fine-tuned on its own correct attempts.
star:
  passes: 2
  tasks: 256
  hint: {hint} # For retrying a task that every attempt failed. Training leaves it out.

# Then it learns from comparing its attempts at each task.
grpo:
  steps: 20
"""


@dataclass(frozen=True)
class Recipe:
    kind: str | None
    grading: str
    request: str
    """Added to each question, so that the model answers in a form that the verifier reads."""
    tokens: int
    hint: str | None = "Hint: the correct answer is {reference}"


@dataclass(frozen=True)
class Tools:
    text: str
    names: tuple[str, ...] = ()
    turns: int = 1


def _recipe(
    kind: str, meaning: str, request: str, tokens: int, hint: str | None = Recipe.hint, more: str = ""
) -> Recipe:
    instead = '# rewards: ["reward.py:score"] # In place of `verifier`: your own function, or one for TRL or verl.'
    return Recipe(kind, f"verifier:\n  kind: {kind} # {meaning}{more}\n{instead}", request, tokens, hint)


RECIPES = {
    "math": _recipe(
        "math",
        "The final answer must equal the reference in value.",
        "Solve this step by step, and end with the final answer.",
        384,
        "Hint: this is the solution.\n{solution}",
    ),
    "python": _recipe(
        "python",
        "The code must pass the tests, in a sandbox.",
        "Reply with the code in one ```python block.",
        384,
        "Hint: this code works.\n```python\n{reference}\n```",
    ),
    "sql": _recipe(
        "sql",
        "The query must return what the gold query returns.",
        "Reply with one query in a ```sql block.",
        192,
        "Hint: reply with this query.\n```sql\n{reference}\n```",
    ),
    "choice": _recipe("choice", "The right option must be picked.", 'End with "Answer:" and the letter.', 128),
    "json": _recipe("json", "The JSON must match the reference and any schema.", "Reply with JSON alone.", 384),
    "text": _recipe(
        "text",
        "The answer must be the reference, or one of a row's `aliases`.",
        'End with "Answer:" and a short answer.',
        128,
        more="\n  match: normalised # Or exact; or f1, for partial credit.",
    ),
    "long text": _recipe(
        "text",
        "If wording may differ freely, `kind: judge` grades better.",
        "",
        384,
        more="\n  match: f1 # Credit for the words shared with the reference.",
    ),
    "mixed": Recipe(
        None, "# No `verifier` is set, since the rows differ: each is graded as its layout implies.", "", 384
    ),
}

NO_GRADER = Recipe(
    None,
    """\
# The tasks have no references. Uncomment one of these two, and fill it in.
# rewards: ["reward.py:score"] # Your function, which may be one written for TRL or verl.
# verifier:
#   kind: judge
#   rubric: "A good answer is ..."
#   model: NAME
#   url: http://localhost:8000/v1""",
    "",
    384,
    None,
)

_SCHEMA = '  system: "The tables are:\\n{schema}"'
TOOLS = {
    "none": Tools("  # tools: [calculator, python] # Then raise max_turns too."),
    "schema": Tools(f"{_SCHEMA}\n  # tools: [sql] # Lets the model try queries first. Then raise max_turns too."),
    "query": Tools(f"{_SCHEMA}\n  tools: [sql] # The model looks the answer up.", ("sql",), 3),
    "explore": Tools(
        "  tools: [list_tables, describe_table, sql] # The schema is too large for the prompt.",
        ("list_tables", "describe_table", "sql"),
        6,
    ),
    "search": Tools("  tools: [search] # Over each task's own documents.", ("search",), 4),
}
