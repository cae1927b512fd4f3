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
  examples: # A small model copies a format better than it follows an instruction.
    - { role: user, content: "How many tables are there?" }
    - { role: assistant, content: "```sql\nSELECT count(*) FROM sqlite_master\n```" }
  max_turns: 1
  max_turn_tokens: 96
  max_tokens: 96

star:
  passes: 2
  tasks: 280
  hint: "Hint: reply with this query.\n```sql\n{reference}\n```"
  learning_rate: 5.0e-4

grpo:
  steps: 10
