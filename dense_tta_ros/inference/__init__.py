"""From a frame and a set of weights to a prediction, and the state of each camera's stream."""
