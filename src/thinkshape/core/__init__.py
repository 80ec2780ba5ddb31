"""Types, readers, grading and statistics. Nothing here touches a model or a user's file.

Grading alone goes outside the process: to its workers, and to langdetect's profiles.
"""
