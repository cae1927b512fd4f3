# DeepSpeed ZeRO-2: the adapter's gradients and optimizer state are divided among the ranks.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 2
  deepspeed_multinode_launcher: standard
num_processes: -1  # Give --num_processes.
num_machines: 1
main_process_port: 0  # Any free port. Several machines need --main_process_port.
same_network: true
rdzv_backend: static
