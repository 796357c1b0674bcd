# The laptop recipe at its own size, which is where an ingredient must earn its place.
extends: facts-laptop
retention: {prompts: 16, max_tokens: 256}
