# Short Python functions from MBPP (Austin et al., 2021), graded by hidden tests. The model may run code first.
# Name the task file: weightloop evolve mbpp tasks.path=mbpp.jsonl
model: HuggingFaceTB/SmolLM2-135M-Instruct

verifier:
  kind: python

agent:
  system: Try your function, then answer with it in a ```python block.
  examples: # A small model copies a format better than it follows an instruction.
    - role: user
      content: "Write a function to double a number.\n\nUse this signature:\n```python\ndef double(n):\n```"
    - { role: assistant, content: "```run\ndef double(n):\n    return 2 * n\ndouble(4)\n```\n" }
    - { role: user, content: "Result:\n8" }
    - { role: assistant, content: "```python\ndef double(n):\n    return 2 * n\n```" }
  tools: [python]
  max_turns: 3
  max_turn_tokens: 160
  max_tokens: 320

star:
  passes: 2
  tasks: 280
  hint: "Hint: run this, then answer with it.\n```run\n{reference}\n```"

grpo:
  steps: 10
