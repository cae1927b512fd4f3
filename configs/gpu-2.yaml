# Two GPUs of 24 GB or more: vLLM samples on the second while the first trains.
extends: gpu-1

hardware:
  sampler_gpus: 1
  pack_tokens: null
  vllm: { memory_share: null }
