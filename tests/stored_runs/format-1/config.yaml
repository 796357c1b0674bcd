name: laptop
model: /models/llama
seed: 0
corpus:
  include: []
  exclude: []
  commit: null
harness:
  protocol: auto
  thinking: true
  context_tokens: 4096
  grep_matches: 8
  glob_paths: 20
  read_lines: 24
  search_papers: 20
  abstract_chars: 400
  output_chars: 2000
  sampling:
    temperature: 0.0
    top_p: 1.0
    top_k: 0
    presence_penalty: 0.0
    max_tokens: 6
teacher: null
judge: null
data:
  ast:
    kinds:
    - location
    - signature
    - default
    - base
    - raises
    - docstring
    wordings: 5
    token_budget: 400
    recall: false
  practice:
    episodes: 4
    max_tokens: 900
    casual: 0.6
    missing: 0.04
    changed: 0.4
    studied: 0.2
  teacher:
    pairs: 10000
    pairs_per_call: 4
    topics:
    - behaviour
    - usage
    - debugging
    - cross-file
    answered_by: teacher
    thinking: false
    answer_tokens: 4096
    context_chars: 24000
    token_budget: 20000000
  explanations:
    count: 2000
    context_chars: 12000
    max_tokens: 4096
  tasks:
    practice: 8000
    teacher: 500
    budgets: null
  own:
    mix:
      practice: 1
      teacher: 0
    tasks: 1000
    samples: 4
    temperature: 1.0
    min_score: 0.7
    first_round: 1
  mbpp:
    problems: null
    samples: 1
    max_tokens: 8192
    verify: true
  tulu3:
    prompts: 32
    max_tokens: 80
datasets:
  mbpp: google-research-datasets/mbpp
  tulu3: builtin
  openthoughts: open-thoughts/OpenThoughts-114k
lora:
  rank: 4
  alpha: 32.0
  start_from: null
cpt: null
sft:
  max_steps: 2
  epochs: 1
  batch_size: 8
  learning_rate: 0.002
  schedule: linear
  warmup: 0.05
  save_steps: 50
  mix:
    code: 0
    docs: 0
    mbpp: 0
    ast: 0.11
    teacher: 0
    practice: 0.84
    own: 0
    explanations: 0
    tulu3: 0.0
  max_tokens: 8192
  rounds: 1
opd: null
rl: null
selection:
  questions: 0
  snapshots: 2
  budgets: null
restudy:
  of: null
  effort: 0.25
  replay: 0.5
retention:
  prompts: 0
  dataset: null
  max_tokens: 2048
  mbpp_problems: 0
eval:
  exam: null
  questions: 2
  limit: null
  budgets:
  - direct
  - k5
  arms:
  - base
  - adapter
  hosted: {}
  placebo: null
  endurance: null
  rollouts: 1
  anchor_tokens: 30.0
  anchor_flops: 10000000000000.0
  budget_weights: null
  grading: lenient
  run_code: false
  notes_steps: 8
  notes_tokens: 500
wandb:
  project: null
  entity: null
  log_text: false
