# For a JSONL of papers: their text, and practice at finding what a paper cites. Name an exam in eval.exam.
model: Qwen/Qwen3.5-9B
lora: {rank: 64, alpha: 32}
data:
  practice: {episodes: 500}
  tasks: {budgets: [k5, k20]}
  own: {min_score: 0.5}
sft:
  mix: {docs: 0.6, practice: 0.02, own: 0.18, tulu3: 0.2}
  max_tokens: 32768
eval:
  budgets: [k5, k20]
  arms: [base, bm25, adapter]
