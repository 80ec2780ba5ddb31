"""The three baselines of GoT-R1: Tree of Thoughts, Graph of Thoughts and Diagram of Thought."""
