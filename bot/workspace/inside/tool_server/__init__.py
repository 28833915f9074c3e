"""The program that runs the model's tools, and the commands that its sandbox offers the model."""
