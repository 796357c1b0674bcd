# A whole model on each GPU. Pass --num_processes for more than two.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
