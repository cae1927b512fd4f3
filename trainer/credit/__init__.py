"""Pure functions from episodes to the weights that the learner trains with."""
