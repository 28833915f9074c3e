"""Time travel: forks, undo, races and adoption."""
