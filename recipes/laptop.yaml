# How-to answers from a 350M model, on two CPU cores. With commits it also localizes issues, and with sandbox.python
# it writes code.
model: ibm-granite/granite-4.0-350m
harness:
  context_tokens: 4096
  search_hits: 6
  issue_lines: 1 # This model recalls files better from the title alone. Search reads the whole issue.
  grep_matches: 8
  glob_paths: 20
  read_lines: 24
  output_chars: 2000
  rag_chars: 600
  sampling: {temperature: 0, top_p: 1, top_k: 0, presence_penalty: 0, max_tokens: 320}
data:
  self_study:
    passages: 300
    context_chars: 240
    verify: false
    answers: extracted
    episodes: 150
    read_lines: 12
    contrast: 0.15
    held_out: 16
  history: {commits: 600, pairs: 600, episodes: 40, faults: 0, functions: false, read_share: 0, held_out: 16}
  usage: {examples: 200, docstrings: extracted, snippets: 0, episodes: 20, held_out: 16}
  tulu3: {prompts: 16, max_tokens: 320}
datasets: {tulu3: builtin}
lora: {rank: 32, alpha: 32}
sft:
  mix: {self_study: 0.8, history: 0.12, usage: 0.2, tulu3: 0.08}
  max_repeats: 2
  batch_size: 20
  learning_rate: 1e-3
  warmup: 0.05
  save_steps: 10
retention: {prompts: 0}
eval:
  questions: 0
  arms: [base, rag, adapter]
  budgets: [direct, k5] # Given tools, the base model often ignores the passages of `rag`.
  rollouts: 1 # Greedy rollouts would all be the same.
  anchor_tokens: 200 # About one episode of this model.
  anchor_flops: 1e14
  notes_steps: 8
  notes_tokens: 500
