# `practice`, with a teacher's pairs and its usage and debugging tasks. For questions about behaviour and use.
extends: practice
data:
  teacher: {answered_by: student, thinking: true}
  own: {mix: {teacher: 0.5}}
sft:
  mix: {explanations: 0.06, teacher: 0.2}
rl:
  mix: {teacher: 0.5}
