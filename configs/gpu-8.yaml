# Eight GPUs of 40 GB or more: four train, and four run a vLLM server each. `check` prints the launch command.
extends: gpu-2
model: Qwen/Qwen3-8B

star: { batch_size: 64 }
grpo: { tasks: 64 }

hardware:
  ranks: 4
  sampler_gpus: 4
  gpu_memory: 40
