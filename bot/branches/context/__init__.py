"""What the model is told of the project, and how that and the turns fit its window."""
