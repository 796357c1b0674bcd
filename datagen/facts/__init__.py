"""Facts extracted from the syntax tree, with augmentation and source mutation."""
