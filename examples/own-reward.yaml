# Reinforcement learning on your own tasks, scored by your own function. From the repository's root:
#   studyhall train CORPUS --recipe examples/own-reward.yaml
extends: facts-laptop
plugins: [examples/subject_reward.py]
datasets:
  subjects: examples/subject-tasks.csv
data:
  tasks: {budgets: [direct]} # These tasks need no tools.
sft: null
rl:
  mix: {subjects: 1, practice: 0}
  max_steps: 8
  batch_size: 2
  samples: 4
  max_tokens: 32
  context_tokens: 1024
  learning_rate: 1e-4
