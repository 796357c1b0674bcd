"""The stages of a run, in the order that the pipeline calls them."""
