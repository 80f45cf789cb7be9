"""The one training loop, and the stages that a method describes to it."""
