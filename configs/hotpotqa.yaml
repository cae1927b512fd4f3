# Questions that need two facts, from HotpotQA (Yang et al., 2018). The model searches each question's paragraphs.
# Name the task file: weightloop evolve hotpotqa tasks.path=hotpot_dev_distractor_v1.json
model: HuggingFaceTB/SmolLM2-135M-Instruct

verifier:
  kind: text
  match: f1

agent:
  system: Search first. Answer with a name, a date, a few words, yes or no.
  examples: # A small model copies a format better than it follows an instruction.
    - { role: user, content: "Which river runs through the capital of France?" }
    - { role: assistant, content: "```search\nriver capital of France\n```\n" }
    - { role: user, content: "Result:\n[Paris] Paris is the capital of France. It lies on the Seine." }
    - { role: assistant, content: "The Seine" }
  tools: [search]
  max_turns: 3
  max_turn_tokens: 48
  max_tokens: 96

star:
  passes: 2
  tasks: 280
  hint: "Hint: search first, then answer {reference}"

grpo:
  steps: 10
