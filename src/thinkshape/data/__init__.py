"""Problems and saved outputs: from files, from the hub, or generated."""
