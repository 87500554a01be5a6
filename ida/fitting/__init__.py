"""From a source, a target and answers to a model."""
