"""The workload's requests, as Nomad takes and answers them."""

import re

from chaos.history.events import Answer, Request, Result
from chaos.history.rows import Json
from chaos.live.nomad.gaps import job_for_nomad
from chaos.live.requester import Requester

# Nomad refuses an invalid job with status 500, which otherwise leaves the outcome open.
_INVALID = re.compile(r"\d+ errors? occurred")


class NomadRequester(Requester):
    async def send(self, url: str, request: Request, job: Json | None) -> Answer:
        answer = await super().send(url, request, job and job_for_nomad(job))
        message = " ".join(answer.message.split())
        is_invalid = request.verb == "register" and _INVALID.search(message)
        return Answer(Result.REFUSED if is_invalid else answer.result, answer.index, message, answer.value)
