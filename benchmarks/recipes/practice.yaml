# The laptop recipe at ten minutes of study, and the exam that every arm of the study takes.
extends: facts-laptop
data:
  ast: {token_budget: 11000}
  practice: {episodes: 1100}
sft: {max_steps: 216}
retention: {prompts: 32, max_tokens: 384}
eval: {questions: 75, anchor_tokens: 30}
