"""Takes the place of `act_runner`: it fetches jobs from the real server, and reports results."""

from datetime import UTC, datetime

from tests.standins.gitea.process import wait_until


class ActionsRunner:
    """A runner of the first repository, with the label `test`."""

    def __init__(self, gitea):
        self._gitea = gitea
        self._headers = {}
        token = gitea.in_repository("POST", "actions/runners/registration-token")["token"]
        runner = self._call("Register", name="test", token=token, labels=["test"])["runner"]
        self._headers = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}

    def finish_next_job(self, result, lines=()):
        """End the job that has waited longest as a `success`, a `failure` or `cancelled`."""
        task = wait_until(lambda: self._call("FetchTask").get("task"), "a job")["id"]
        now = datetime.now(UTC).isoformat()
        rows = [{"time": now, "content": line} for line in lines]
        self._call("UpdateLog", taskId=task, index=0, rows=rows, noMore=True)
        state = {"id": task, "result": f"RESULT_{result.upper()}", "stoppedAt": now}
        self._call("UpdateTask", state=state)

    def _call(self, method, **data):
        address = f"{self._gitea.url}/api/actions/runner.v1.RunnerService/{method}"
        response = self._gitea.server.http.post(address, json=data, headers=self._headers)
        assert response.is_success, response.text
        return response.json()
