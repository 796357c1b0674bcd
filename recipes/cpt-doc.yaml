# The paper's CPT(doc): next-token loss on the documents, shuffled with the model's own MBPP traces.
model: Qwen/Qwen3.5-9B
lora: {rank: 128, alpha: 32}
cpt:
  mix: {docs: 0.8, mbpp: 0.2} # The paper gives no ratio.
  learning_rate: 1e-4
  batch_size: 32
  max_tokens: 6144
data:
  mbpp: {max_tokens: 5632} # Leaves room for the prompt in one example.
