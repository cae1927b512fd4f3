# One 24 GB GPU, which vLLM and the learner use in turns.
# For your own tasks, write a config with `extends: gpu-1`, or copy the hardware section.
extends: spider
model: Qwen/Qwen3-4B

agent:
  template_arguments: { enable_thinking: false }
  max_turn_tokens: 256
  max_tokens: 256

star: { passes: 1, tasks: 2048, samples: 4, batch_size: 16, learning_rate: 1.0e-4 }
grpo: { steps: 100, tasks: 16, learning_rate: 2.0e-5 }

hardware:
  engine: vllm
  sampler_gpus: 0
  gpu_memory: 24
  pack_tokens: 4096
  vllm: { max_model_len: 4096, memory_share: 0.52 }
