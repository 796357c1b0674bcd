"""The parts of the `self_study` source: passages, questions, answers and demonstrations."""
