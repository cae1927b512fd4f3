"""A small server with vLLM's interface, for what the real one cannot show on a CPU: sleep, several servers, faults.

It samples the token after the last, counting up. Run as a program, it takes vLLM's command line and logs as JSON.
"""

import asyncio
import contextlib
import json
import math
import os
import subprocess
import sys
from pathlib import Path

from aiohttp import web

# As a prompt's first token: never answer until released; exit if the file `fuse` exists; always exit.
HOLD, EXIT_ONCE, EXIT = 1, 2, 3


class StandIn:
    def __init__(self, model, *, logprobs="processed_logprobs", lora="applied", key=None, cap=None, report=None):
        self.model, self.logprobs, self.lora, self.key, self.cap = model, logprobs, lora, key, cap
        self.events = []
        self.report = report or self.events.append
        self.adapters = {}
        self.asleep = False
        self.running = 0
        self.mishaps = []
        """For the next completions: a status to answer with, or "abort"; for a stream, also "error" or "cut"."""
        self.healthy = True
        self.holding, self.release = asyncio.Event(), asyncio.Event()
        self.port = 0

    async def start(self, socket=None):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.01, access_log=None)
        await self._runner.setup()
        await (
            web.UnixSite(self._runner, socket) if socket else web.TCPSite(self._runner, "127.0.0.1", self.port)
        ).start()
        if not socket:
            self.port = self._runner.addresses[0][1]

    async def stop(self):
        await self._runner.cleanup()
        self.adapters.clear()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def prompts(self):
        return [event["prompt"] for event in self.events if "seed" in event]

    async def _handle(self, request):
        body = await request.json() if request.can_read_body else {}
        if request.path == "/health":
            return web.Response(status=200 if self.healthy else 503)
        if self.key and request.headers.get("Authorization") != f"Bearer {self.key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        self.report({"path": request.path_qs, "running": self.running, "asleep": self.asleep, **body})
        match request.path:
            case "/v1/models":
                return web.json_response({"data": [{"id": "served", "root": self.model, "max_model_len": 512}]})
            case "/v1/completions":
                return await self._complete(request, body)
            case "/v1/load_lora_adapter" if self.lora:
                self.adapters[body["lora_name"]] = Path(body["lora_path"])
            case "/v1/unload_lora_adapter":
                del self.adapters[body["lora_name"]]
            case "/sleep" | "/wake_up":
                self.asleep = request.path == "/sleep"
            case _:
                return web.json_response({"detail": "Not Found"}, status=404)
        return web.Response(text="Success")

    async def _complete(self, request, body):
        adapter = self.adapters.get(body["model"])
        if adapter is None and body["model"] != "served":
            return web.json_response({"error": {"message": "The model does not exist."}}, status=404)
        mishap = self.mishaps.pop(0) if self.mishaps else None
        if isinstance(mishap, int):
            return web.json_response({"error": {"message": "a mishap"}}, status=mishap)
        prompt = body["prompt"]
        fuse = Path(self.model, "fuse")
        if prompt[0] == EXIT or (prompt[0] == EXIT_ONCE and fuse.exists()):
            fuse.unlink(missing_ok=True)
            print("RuntimeError: the stand-in was told to exit", flush=True)
            os._exit(1)
        self.running += 1
        try:
            if prompt[0] == HOLD:
                self.holding.set()
                await self.release.wait()
            await asyncio.sleep(0.01)
        finally:
            self.running -= 1
        assert adapter is None or (adapter / "adapter_model.safetensors").exists()

        logprob = -2.0 if adapter and self.lora == "applied" else -1.0
        tokens = [prompt[-1] + 1 + index for index in range(min(body["max_tokens"], self.cap or 512))]
        if body.get("stream"):
            return await self._stream(request, prompt, tokens, logprob, mishap)
        choice = {
            "finish_reason": mishap or "length",
            "token_ids": tokens,
            "prompt_logprobs": [None, *({token: {"logprob": logprob}} for token in prompt[1:])],
            "logprobs": {"token_logprobs": [logprob] * len(tokens), "top_logprobs": [self._asked_for(body)]},
        }
        return web.json_response({"choices": [choice]})

    async def _stream(self, request, prompt, tokens, logprob, mishap):
        """Two tokens an event. A mishap comes after the first."""

        async def send(event):
            await response.write(f"data: {json.dumps(event)}\n\n".encode())

        async def part(ids, finish=None, **more):
            logprobs = {"token_logprobs": [logprob] * len(ids)}
            await send({"choices": [{"token_ids": ids, "logprobs": logprobs, "finish_reason": finish, **more}]})

        response = web.StreamResponse()
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            await part(tokens[:2], prompt_token_ids=prompt * 100_000 if len(prompt) == 1 else prompt)
            if mishap == "cut":
                request.transport.close()
            elif mishap == "error":
                await send({"error": {"message": "a mishap"}})
            else:
                for start in range(2, 0 if mishap else len(tokens), 2):
                    await part(tokens[start : start + 2])
                await part([], mishap or "length")
            await response.write(b"data: [DONE]\n\n")
        return response

    def _asked_for(self, body):
        processed = self.logprobs.startswith("processed")
        temperature = (processed and body["temperature"]) or 1
        logits = {token: -token / temperature for token in body.get("logprob_token_ids", ())}
        total = math.log(sum(map(math.exp, logits.values()))) if logits and self.logprobs.endswith("probs") else 0
        return {f"token_id:{token}": logit - total for token, logit in logits.items()}


async def _serve(arguments):
    def report(event):
        print(json.dumps(event), flush=True)

    model = arguments[arguments.index("serve") + 1]
    socket = next(word for word in arguments if word.startswith("--uds=")).removeprefix("--uds=")
    # A worker that neither watches its parent nor stays in its process group.
    deaf = "trap '' TERM; " if Path(model, "deaf").exists() else ""
    worker = subprocess.Popen(["sh", "-c", f"{deaf}exec sleep 600"], start_new_session=True)
    environment = sorted(os.environ), os.environ["CUDA_VISIBLE_DEVICES"]
    report({"path": "start", "pids": [os.getpid(), worker.pid], "arguments": arguments, "environment": environment})
    if Path(model, "broken").exists():
        sys.exit("ValueError: Free memory on device is less than desired")
    await StandIn(model, report=report).start(socket)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(sys.argv[1:]))
