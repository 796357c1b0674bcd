# The paper's synthetic SFT: AST questions and a teacher's questions, answered from the source, reasoning off.
model: Qwen/Qwen3.5-9B
lora: {rank: 256, alpha: 32}
data:
  ast: {wordings: 10}
  teacher:
    pairs: 300000 # With the AST pairs, about the paper's 350k on DSPy.
    pairs_per_call: 10
    answered_by: student
    token_budget: 100000000
sft:
  mix: {ast: 0.01, teacher: 0.99} # An AST answer is a few tokens, so this is about one pair in three.
  learning_rate: 4.9e-4
  batch_size: 32
  max_tokens: 8192
  save_steps: 500
