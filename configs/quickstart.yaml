# A 135M model learns to answer questions about a small company: write a query, read the result, answer.
# The database and the questions are generated, so nothing but the model is downloaded.
model: HuggingFaceTB/SmolLM2-135M-Instruct

tasks:
  path: generated:quickstart

verifier:
  kind: sql
  expects: result # The final answer states what the gold query returns.

agent:
  system: |-
    Answer with the value alone. The tables are:
    {schema}
  examples:
    - { role: user, content: "How many departments are there?" }
    - { role: assistant, content: "```sql\nSELECT COUNT(*) FROM departments\n```\n" }
    - { role: user, content: "Result:\n10" }
    - { role: assistant, content: "10" }
  tools: [sql]
  max_turns: 2
  max_turn_tokens: 48
  max_tokens: 64

star:
  passes: 2
  tasks: 160
  hint: "Hint: run this query.\n```sql\n{reference}\n```"

grpo:
  steps: 16
  token_target: 48
