# Every rank holds the whole model. The fastest choice while the model fits one GPU.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: -1  # Give --num_processes.
num_machines: 1
main_process_port: 0  # Any free port. Several machines need --main_process_port.
same_network: true
rdzv_backend: static
