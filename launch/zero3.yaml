# Weights, gradients and optimizer state are sharded. Pass --num_processes for more than two GPUs.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
num_processes: 2
deepspeed_config:
  zero_stage: 3
  deepspeed_multinode_launcher: standard
  gradient_accumulation_steps: 1
  gradient_clipping: 1.0
  zero3_init_flag: false
  zero3_save_16bit_model: true
