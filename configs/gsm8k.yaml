# Word problems from GSM8K (Cobbe et al., 2021). A 135M model may gain nothing; name a larger one with model=NAME.
# Name the task file: weightloop evolve gsm8k tasks.path=gsm8k/train.jsonl
model: HuggingFaceTB/SmolLM2-135M-Instruct

tasks:
  limit: 1000

verifier:
  kind: math

agent:
  prompt: "{prompt}\n\nSolve this step by step, and end with the final number."
  max_turns: 1
  max_turn_tokens: 192
  max_tokens: 192

star:
  passes: 1
  tasks: 192
  hint: "Hint: here is a worked solution.\n{solution}"

grpo:
  steps: 8
