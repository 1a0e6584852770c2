import base64
import hmac
import json

import pytest

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy.topology import Contact
from lockgroove.notifier.bodies import slack_body
from lockgroove.notifier.webhook import Webhook
from tests.support.endpoint import Endpoint
from tests.support.memory import Memory, topology_text
from tests.support.programs import eventually

KEY = bytes(range(32))
SECRET = "whsec_" + base64.b64encode(KEY).decode()


def test_a_dead_endpoint_loses_no_alarm_and_holds_up_nobody(deploy):
    with Endpoint(503) as dead, Endpoint() as alive:
        owners = f"""
        [owners.team-a]
        webhook = "{dead.url}"
        secret_env = "HOOK_SECRET"
        [owners."*"]
        webhook_env = "SLACK_URL"
        format = "slack"
        """
        site = deploy(topology_text(owners))
        site.environment |= {"HOOK_SECRET": SECRET, "SLACK_URL": alive.url}
        site.worker().ready()
        notifier = site.python("-m", "lockgroove", "notify").ready()
        root = site.emit("start", data=1)
        site.emit("a", root, 1)
        site.emit("a")
        site.emit("b", root, 1)
        assert (
            "b (owner: team-b) closed a loop"
            in json.loads(eventually(lambda: alive.taken)[0].body)["text"]
        )
        eventually(lambda: len(dead.posts) >= 2, "a retry")
        assert len({post.headers["webhook-id"] for post in dead.posts}) == 1
        notifier.stop()

        site.python("-m", "lockgroove", "notify").ready()
        tries = len(dead.posts)
        eventually(lambda: len(dead.posts) > tries)
        dead.status = 200
        eventually(lambda: len(dead.taken) == 2)
    assert len(alive.posts) == 1
    assert {json.loads(post.body)["data"]["reason"] for post in dead.taken} == {
        "loop",
        "missing-cause",
    }
    for headers, body, _ in dead.taken:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        signature = base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
        assert headers["webhook-signature"] == f"v1,{signature}"
    assert "secret-path" not in notifier.log + repr([one.value() for one in site.read("control")])


def test_a_producers_text_cannot_mention_or_link_in_slack():
    memory = Memory()
    type = "<!channel> & <https://example.org|click>"
    memory.emit("a", memory.emit("start", data=1, type=type), 1, type)
    body = slack_body(memory.latest_alarms()[0])
    assert "&lt;!channel&gt; &amp;" in body["text"]
    assert "<" not in json.dumps(body)
    assert {block["text"]["type"] for block in body["blocks"]} == {"plain_text"}


@pytest.mark.parametrize(("secret", "said"), [("", "is not set"), ("not base64!", "Base64")])
def test_a_missing_or_malformed_secret_is_named(monkeypatch, secret, said):
    monkeypatch.setenv("HOOK_SECRET", secret)
    with pytest.raises(LockgrooveError, match=f"owners.sre.secret_env: .*HOOK_SECRET.*{said}"):
        Webhook("sre", Contact(webhook="http://127.0.0.1:1/", secret_env="HOOK_SECRET"))
