"""From a network's logits to masks and scores, on any engine."""
