"""From what people said to an answer, by a model or by the shell."""
