import pytest

from lockgroove.core.model.errors import LockgrooveError
from lockgroove.core.policy import graph
from lockgroove.core.policy.compiled import Policy
from lockgroove.core.policy.documents import compile_policy
from lockgroove.topology import load_topology, parse_topology
from lockgroove.topology.checks import warnings
from tests.support.memory import topology_text

PING_PONG = {
    "a": 'consumes = ["page.b"]\nemits = ["page.a"]',
    "b": 'consumes = ["page.a"]\nemits = ["page.b"]',
}


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"a": "round = 3"}, "wirings.a.round: unknown key; did you mean `rounds`"),
        (
            {"a": "charge = { price = 1 }"},
            "wirings.a.charge.price: unknown key; use one of: tokens",
        ),
        ({"a": 'retention = "1d"'}, "wirings.a.retention: unknown key here; move it above"),
        (
            {"extra": "[wirings.c]\nkind = 'source'"},
            "wirings.c.owner: missing; add the team or person",
        ),
        ({"extra": "[wirings.'c d']\nkind = 'source'\nowner = 'o'"}, "letters, digits"),
        ({"extra": "[types.a.b]\nrepeats = 1"}, 'quote it: [types."a.b"]'),
        (
            {"start": 'topic = "test.delivered"'},
            "wirings.start.topic: test.delivered is written by the worker",
        ),
        ({"start": 'topic = "test.raw.a"'}, "start also reads test.raw.a"),
        ({"start": 'type = "t"\ntype_from = "t"'}, "keep one"),
        ({"top": "retention = 7"}, "retention: 7 is not a duration"),
        ({"a": 'rule = "loop"'}, "wirings.a.rule: it must be 'repeat', 'stall' or 'relay'"),
        ({"a": 'consumes = "t"'}, "wirings.a.consumes: write a list"),
        ({"extra": "[budget]\ncost = nan"}, "budget.cost: 'NaN' is not an amount"),
        ({"extra": "[budget]\ndepth = true"}, "budget.depth: write a whole number"),
        ({"extra": "[types.t]\nignore = ['a[']"}, "types.t.ignore[0]: 'a[' is not a path"),
        ({"extra": "[types.t]\nignore = ['$']"}, "would make every payload equal"),
        ({"extra": "[types.t]\nsubject_masks = ['(?=a)']"}, "is not an RE2 pattern"),
        ({"extra": "[types.t]\nmasks = [{path = '$', patern = ''}]"}, "did you mean `pattern`"),
        ({"extra": '[types.t]\nsubject_masks = ["\\d"]'}, "put a pattern in single quotes"),
        ({"extra": "[types.t]\npreset = 'comon'"}, "did you mean `common`"),
        (
            {"extra": "[owners.team]\nwebhook_env = 'U'\nformat = 'slack'"},
            "no wiring has this owner",
        ),
        (
            {"extra": "[types.'page.*']\nmust_deliver = true"} | PING_PONG,
            "nothing could stop the cycle",
        ),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(settings, said):
    with pytest.raises(LockgrooveError, match=r"^file\.toml: ") as error:
        parse_topology(topology_text(**settings), "file.toml")
    assert said in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = topology_text("[types.'café']\nrepeats = 1")
    (tmp_path / "t.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_topology(tmp_path / "t.toml") == parse_topology(text)


def test_the_exact_name_wins_then_the_longest_pattern_and_nothing_merges():
    tables = (
        "[types.'*']\nmust_deliver = true\n[types.'a.b*']\nrepeats = 2\n[types.'a.b']\nrepeats = 1"
    )
    policy = Policy(parse_topology(topology_text(tables)))
    found = [policy.for_type(name).rules for name in ("a.b", "a.bc", "z")]
    assert [(one.repeats, one.must_deliver) for one in found] == [
        (1, False),
        (2, False),
        (None, True),
    ]


def test_the_journalled_form_is_whole_and_has_its_presets_written_out():
    extra = "[budget]\ncost = 0.10\n[types.t]\npreset = 'common'\nignore = ['x']"
    topology = parse_topology(topology_text(extra, top='retention = "1h30m"'))
    assert compile_policy(topology.document()).topology == topology
    assert topology.types["t"].ignore[:2] == ("x", "$..request_id")
    assert topology.retention == 5_400_000


def test_warnings():
    rate = "[budget]\nrate = { events = 1, per = '1h', max_delay = '1m' }"
    text = topology_text(
        rate, start='type = "x"', a='consumes = ["y"]\nemits = ["z"]', b='emits = ["z"]'
    )
    keys = [key for key, _ in warnings(parse_topology(text))]
    assert keys == ["budget.rate.max_delay", "wirings.start", "wirings.a.consumes"]


def test_a_wirings_own_type_closes_a_cycle():
    wirings = {
        "a": 'consumes = ["page.b"]\ntype = "page.a"',
        "b": 'consumes = ["page.a"]\ntype = "page.b"\nemits = ["page.b"]',
    }
    topology = parse_topology(topology_text("[types.'page.*']\nmust_deliver = true", **wirings))
    drawn = "a --page.a--> b --page.b--> a"
    assert list(map(graph.draw, graph.cycles(topology))) == [drawn]
    assert sum(f"nothing could stop the cycle {drawn}" in str(w) for w in warnings(topology)) == 1
