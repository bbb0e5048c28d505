"""Score how unusual each row is, by a detector that learns the majority class."""
