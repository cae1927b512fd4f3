# Questions that need two facts, from HotpotQA (Yang et al., 2018). The model searches each question's paragraphs.
# Name the task file: weightloop evolve hotpotqa tasks.path=hotpot_dev_distractor_v1.json
model: HuggingFaceTB/SmolLM2-135M-Instruct

verifier:
  kind: text
  match: f1

agent:
  system: Answer with a name, a date, a few words, yes or no.
  prompt: "Write a ```search block for: {prompt}"
  examples: # A small model copies a format better than it follows an instruction.
    - { role: user, content: "Write a ```search block for: Which river runs through the capital of France?" }
    - { role: assistant, content: "```search\nWhich river runs through the capital of France?\n```\n" }
    - { role: user, content: "Result:\n[Paris] Paris is the capital of France. It lies on the Seine." }
    - { role: assistant, content: "Seine" }
    - { role: user, content: "Write a ```search block for: In what year was the author of Emma born?" }
    - { role: assistant, content: "```search\nIn what year was the author of Emma born?\n```\n" }
    - { role: user, content: "Result:\n[Jane Austen] Jane Austen, born in 1775, wrote Emma." }
    - { role: assistant, content: "1775" }
  tools: [search]
  max_turns: 3
  max_turn_tokens: 64
  max_tokens: 128

star:
  passes: 2
  tasks: 280
  hint: "Hint: after the result, reply only: {reference}"

grpo:
  steps: 10
