"""The page that is sent behind each troublesome input, and must arrive."""

from tests.support.memory import outcome

PAGES = '[types."page.*"]\nmust_deliver = true\n'


def page_arrives(site):
    return outcome(site.emit("start", type="page.raised")) == "delivered"
