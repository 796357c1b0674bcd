"""The ReAct loop and the tool interface."""
