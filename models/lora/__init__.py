"""LoRA adapters: their files and their layers."""
