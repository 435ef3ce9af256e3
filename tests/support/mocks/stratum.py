"""What the stratum mocks share."""

from tests.support.mocks.base import HangUp, LineMock


class StratumMock(LineMock):
    def reply(self, client, request, result, error=None):
        client.send({"id": request["id"], "result": result, "error": error})

    def on_mining_authorize(self, client, request):
        user, password = request["params"]
        self.logins.append((user, password))
        client.user = user
        if self.hangs_up_at_login:
            client.writer.close()
        elif self.refuses(user):
            self.reply(client, request, False, [24, self.login_refusal, None])
        elif self.answers_logins:
            self.reply(client, request, True)
            if client.subscribed:
                self.clients.append(client)
                self.welcome(client)

    def welcome(self, client):
        self.offer_job(client)

    def on_mining_submit(self, client, request):
        if client not in self.clients:
            raise HangUp("a share before the login")
        if client.is_forgotten:
            self.reply(client, request, None, [24, "unauthorized worker", None])
            return
        _, job_id, *fields = request["params"]
        job = self.jobs.get(job_id)
        proof = job and self.proof(job, client.extranonces[job_id], *map(bytes.fromhex, fields))
        outcome = self.judge(job_id, proof, job and self.checked_target(job), client.user)
        if not self.answers_shares:
            return
        if self.share_refusal:
            self.reply(client, request, False, [23, self.share_refusal, None])
        elif outcome not in self.errors:
            self.reply(client, request, self.takes(job, proof, outcome))
        else:
            self.reply(client, request, False, self.errors[outcome])

    def takes(self, job, proof, outcome):
        """The result for a share that gave no error."""
        return True

    def checked_target(self, job):
        return job.target
