# Two ranks on a CPU. MULTI_CPU would need MPI; MULTI_GPU only means that torchrun starts the ranks.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
