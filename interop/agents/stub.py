"""A model on loopback that speaks OpenAI's two APIs, follows a script, and counts what it bills."""

import json
import secrets
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Model:
    url: str
    script: object
    """From the prompt and the number of earlier turns, to tool calls, text or an HTTP status."""
    usage: tuple | None = (900, 100)
    call_id: str | None = None
    requests: int = 0
    tokens: int = 0
    lock: object = field(default_factory=threading.Lock)

    def answer(self, items):
        prompt = next(one["content"] for one in items if one.get("role") == "user")
        results = [one.get("role") == "tool" or "output" in one for one in items]
        turns = sum(now and not then for then, now in zip([False, *results], results, strict=False))
        reply = self.script(prompt, turns)
        with self.lock:
            self.requests += 1
            self.tokens += 0 if isinstance(reply, int) else sum(self.usage or ())
        if not isinstance(reply, list):
            return reply
        return [
            (self.call_id or secrets.token_hex(6), {"name": name, "arguments": json.dumps(given)})
            for name, given in reply
        ]


class Stub(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Requests)
        self.models = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def model(self, script, **options):
        key = secrets.token_hex(4)
        self.models[key] = Model(f"http://127.0.0.1:{self.server_port}/{key}", script, **options)
        return self.models[key]


class _Requests(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        model = self.server.models[self.path.split("/")[1]]
        reply = model.answer(request.get("messages") or request["input"])
        if isinstance(reply, int):
            return self._send(reply, "application/json", '{"error": {"message": "no"}}')
        write = _completion if "messages" in request else _response
        whole, events = write(request["model"], reply, model.usage)
        if not request.get("stream"):
            return self._send(200, "application/json", json.dumps(whole))
        lines = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return self._send(200, "text/event-stream", lines + "data: [DONE]\n\n")

    def _send(self, status, content_type, body):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _completion(name, reply, usage):
    head = {"id": secrets.token_hex(6), "model": name, "created": 1_790_000_000}
    message, end = {"role": "assistant", "content": reply}, "stop"
    if isinstance(reply, list):
        calls = [
            {"index": index, "id": id, "type": "function", "function": function}
            for index, (id, function) in enumerate(reply)
        ]
        message, end = {"role": "assistant", "content": None, "tool_calls": calls}, "tool_calls"
    counts = usage and {
        "prompt_tokens": usage[0],
        "completion_tokens": usage[1],
        "total_tokens": sum(usage),
    }
    choice = {"index": 0, "message": message, "finish_reason": end}
    chunk = head | {"object": "chat.completion.chunk"}
    return head | {"object": "chat.completion", "choices": [choice], "usage": counts}, [
        chunk | {"choices": [{"index": 0, "delta": message}]},
        chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": end}]},
        chunk | {"choices": [], "usage": counts},
    ]


def _response(name, reply, usage):
    if isinstance(reply, list):
        output = [{"type": "function_call", "id": id, "call_id": id} | call for id, call in reply]
    else:
        text = [{"type": "output_text", "text": reply, "annotations": []}]
        message = {"type": "message", "role": "assistant", "status": "completed", "content": text}
        output = [message | {"id": secrets.token_hex(6)}]
    counts = usage and {
        "input_tokens": usage[0],
        "output_tokens": usage[1],
        "total_tokens": sum(usage),
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
    }
    whole = {
        "id": secrets.token_hex(6),
        "object": "response",
        "model": name,
        "status": "completed",
        "output": output,
        "usage": counts,
    }
    return whole, [{"type": "response.completed", "sequence_number": 0, "response": whole}]
