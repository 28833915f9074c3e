"""Reviews of pull requests. A bot that is never asked for one never imports this package.

- `requests`: what `!review` and its button do
- `start`: the job that finds what is to be reviewed, and queues the agent's run
- `finish`: the job that reproduces the findings, runs the check and shows the review
- `checkout`: puts the commit in the agent's sandbox, and spares the thread's own work
- `posting`: the job that posts a review on the forge
"""
