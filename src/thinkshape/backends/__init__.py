"""Local models and trainers. The only package that imports torch; import it only when needed."""
