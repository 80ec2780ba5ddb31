"""Teach a language model how to think, and find out whether it helped."""
