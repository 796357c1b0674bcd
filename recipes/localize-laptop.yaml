# Issue localization on a CPU. The first stage learns which files commits change. The second learns to check
# that recollection with search; it is short because each of its batches pays for the tools' schemas.
model: ibm-granite/granite-4.0-350m
harness:
  context_tokens: 4096
  issue_lines: 1 # This model recalls files better from the title alone. Search reads the whole issue.
  search_hits: 5
  rag_passages: 3
  rag_chars: 400
  grep_matches: 8
  glob_paths: 20
  read_lines: 24
  output_chars: 1000
  sampling: {temperature: 0, top_p: 1, top_k: 0, presence_penalty: 0, max_tokens: 128}
data:
  history: {commits: 5600, pairs: 200, episodes: 160, functions: false, read_share: 0}
lora: {rank: 32, alpha: 32}
cpt:
  mix: {commits: 1}
  batch_size: 32
  learning_rate: 1e-3
  warmup: 0.04
  save_steps: 20
sft:
  mix: {history: 1}
  batch_size: 16
  learning_rate: 3e-4
  warmup: 0.1
  save_steps: 5
retention: {prompts: 0}
eval:
  questions: 0
  budgets: [direct, k5]
  arms: [bm25, base, adapter]
  rollouts: 1 # Greedy rollouts would all be the same.
  anchor_tokens: 60 # This model answers in tens of tokens.
  anchor_flops: 1e14
