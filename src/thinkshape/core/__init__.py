"""Types, readers, grading and statistics. Nothing here touches a file or a model."""
