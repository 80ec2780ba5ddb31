"""What each section of the page says. The templates and the scripts decide how it looks."""
