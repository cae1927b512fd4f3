# Text to SQL on Spider (Yu et al., 2018), graded by running the query.
# Name the question file: weightloop evolve spider tasks.path=spider/dev.json
# Its databases are found in database/ beside it, or through tasks.databases.
model: HuggingFaceTB/SmolLM2-135M-Instruct

verifier:
  kind: sql

agent:
  system: |-
    Answer with one SQLite query and nothing else. The tables are:
    {schema}
  max_turns: 1
  max_turn_tokens: 96
  max_tokens: 96

star:
  passes: 3
  tasks: 400
  hint: "Hint: reply with exactly this query.\n{reference}"
  learning_rate: 5.0e-4

grpo:
  steps: 20
