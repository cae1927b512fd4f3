# Two Slurm nodes of eight 80 GB GPUs. All sixteen train, and the first node's eight also run vLLM, in turns.
# `check` prints the sbatch command.
extends: gpu-8

grpo: { tasks: 128 }

hardware:
  nodes: 2
  ranks: 8
  sampler_gpus: 0
  gpu_memory: 80
