"""Apicurio Registry, a real one, behind a proxy that a test can switch off.

This Apicurio knows no GUIDs, so that one route is the proxy's own fake: a GUID's number is an id.
"""

import subprocess
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from uuid import UUID

import requests

from lockgroove.devbroker.jars import Jar, fetch_jars
from lockgroove.devbroker.java import find_java, free_port
from lockgroove.process.http_server import QuietHandler, serving
from tests.support.programs import eventually, lacking, untar

APICURIO = Jar(
    "be3a1b4358cf0e4a1b11a8a4dca04ea9c25f575fb70a9fc93d3f2df0f8fbbfd8",
    101_222_783,
    "io/apicurio/apicurio-registry-app/2.3.1.Final/apicurio-registry-app-2.3.1.Final-all.tar.gz",
)


@contextmanager
def registry(folder):
    java, port = find_java() or lacking("Java 17"), free_port()
    untar(fetch_jars([APICURIO])[0].read_bytes(), folder)
    options = [
        "-Xmx400m",
        "-XX:TieredStopAtLevel=1",
        "-Dquarkus.http.host=127.0.0.1",
        f"-Dquarkus.http.port={port}",
    ]
    real, state = f"http://127.0.0.1:{port}/apis/ccompat/v6", SimpleNamespace(status=None)

    class Proxy(QuietHandler):
        def do_GET(self):
            path, _, guid = self.path.partition("/schemas/guids/")
            path += f"/schemas/ids/{UUID(guid.partition('?')[0]).int}" if guid else ""
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if state.status:
                return self.reply(state.status, b"nothing is behind this proxy")
            headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
            answer = requests.request(self.command, real + path, data=body, headers=headers)
            return self.reply(answer.status_code, answer.content, headers)

        do_POST = do_GET

    def answers():
        with suppress(requests.ConnectionError):
            return requests.get(f"{real}/subjects").ok

    command = [java, *options, "-jar", next(folder.glob("*-runner.jar"))]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(answers, "Apicurio", patience=180)
            with serving(("127.0.0.1", 0), Proxy) as state.url:
                yield state
        finally:
            process.kill()
