# DeepSpeed ZeRO-3: the base model is divided among the ranks too. For models that do not fit one GPU.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 3
  deepspeed_multinode_launcher: standard
num_processes: -1  # Give --num_processes.
num_machines: 1
main_process_port: 0  # Any free port. Several machines need --main_process_port.
same_network: true
rdzv_backend: static
