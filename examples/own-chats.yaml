# Your own chats and system prompt, mixed with data from the corpus. From the repository's root:
#   studyhall run CORPUS --recipe examples/own-chats.yaml
extends: facts-laptop
harness:
  system_prompt: You are a code reviewer. Answer briefly.
datasets:
  reviews: examples/chats.jsonl
sft:
  mix: {reviews: 0.1} # Merged with the shares of facts-laptop.
  max_repeats: 4 # The file is small.
