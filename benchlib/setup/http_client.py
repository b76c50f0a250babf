"""The HTTP client for a remote server: it waits out rate limits, and remembers why it was refused."""

from typing import Any

import anyio
import httpx2

from benchlib.setup.environment import unfilled
from benchlib.setup.launch import Launch

_ATTEMPTS = 7
_FIRST_WAIT_S = 0.5
_LONGEST_WAIT_S = 60


class PatientClient(httpx2.AsyncClient):
    def __init__(self, launch: Launch, timeout_s: float) -> None:
        super().__init__(headers=launch.headers, timeout=httpx2.Timeout(timeout_s, read=None))
        self._url = unfilled(launch.url or "")
        self.refusals: list[str] = []
        self.waited_s = 0.0

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        response = await super().send(request, **options)
        for retry in range(_ATTEMPTS - 1):
            asked = response.headers.get("retry-after", "")
            wait_s = int(asked) if asked.isdecimal() else _FIRST_WAIT_S * 2**retry
            if response.status_code != 429 or wait_s > _LONGEST_WAIT_S:
                break
            await response.aclose()
            await anyio.sleep(wait_s)
            self.waited_s += wait_s
            response = await super().send(request, **options)
        status = response.status_code
        if request.method == "POST" and (status in (401, 403, 404, 405, 429) or status >= 500):
            advice = "; check the token in its headers" if status in (401, 403) else ""
            self.refusals.append(f"HTTP {status} {response.reason_phrase} from {self._url}{advice}")
        return response
