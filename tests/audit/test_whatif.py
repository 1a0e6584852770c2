import json
from collections import Counter
from hashlib import sha256
from uuid import UUID

from lockgroove.audit.history import History
from lockgroove.audit.replay import Range
from lockgroove.audit.suggest import suggest
from lockgroove.audit.whatif import what_if
from lockgroove.audit.why import tell
from lockgroove.core.model.durations import as_datetime
from lockgroove.topology import parse_topology
from lockgroove.wire.grants import submission_record
from tests.support.grants import APPROVERS, Exhausted, grant_for
from tests.support.memory import Memory, topology_text
from tests.support.programs import lockgroove
from tests.support.recordings import MemoryRecording, exported

BUDGET = "[budget]\ndepth = 30\n"


class Paced(Memory):
    """Its events are a second apart."""

    def emit(self, *event, **attributes):
        self.wait("1s")
        return super().emit(*event, **attributes)


def at(second):
    return f"2030-01-01T09:00:{second:02}Z"


def disguised_loop_beside_pagination():
    memory = Paced(BUDGET)
    memory.chain(*({"plan": "gold", "synced_at": at(n)} for n in range(32)))
    memory.chain(*({"offset": 50 * n, "synced_at": at(n)} for n in range(12)))
    return memory


def effects(memory, extra, **settings):
    topology = parse_topology(topology_text(extra, **settings))
    (result,) = what_if(MemoryRecording(memory), [topology], Range())
    return [(change.effect, change.depth, change.unreached) for change in result.changes]


def suggestions(memory):
    with History(MemoryRecording(memory)) as history:
        return [one.proposal for one in suggest(history) if one.is_safe]


def test_the_same_topology_changes_nothing_even_through_a_recovery():
    memory = Exhausted()
    memory.emit("a", memory.emit("b", memory.claimed(), type="ok"))
    (result,) = what_if(MemoryRecording(memory), [memory.policy.topology], Range())
    assert (result.changes, memory.verdicts[-1].verdict.verdict) == ([], "delivered")


def test_it_tells_a_caught_loop_from_a_broken_spiral():
    memory = disguised_loop_beside_pagination()
    caught = ("catches-loop", 1, 30)
    assert effects(memory, BUDGET + '[types.t]\nignore = ["synced_at"]') == [caught]
    careless = effects(memory, BUDGET + '[types.t]\nignore = ["synced_at", "offset"]')
    assert Counter(careless) == Counter([caught, ("breaks-spiral", 1, 10)])
    tighter = effects(memory, "[budget]\ndepth = 5")
    assert Counter(tighter) == Counter([("stops-sooner", 6, 25), ("breaks-spiral", 6, 5)])
    assert effects(memory, "") == [("lets-through", 31, 0)]


def test_suggest_gives_the_line_that_catches_a_loop_and_spares_the_pagination(tmp_path):
    folder = exported(disguised_loop_beside_pagination(), tmp_path / "out")
    (tmp_path / "topology.toml").write_text("# ours" + topology_text(BUDGET))
    (tmp_path / "stale.toml").write_text(topology_text())
    stale = ("--topology", "stale.toml", "--out", "new.toml")
    lockgroove("suggest", "--from", folder, *stale, cwd=tmp_path, status=1)
    said = lockgroove("suggest", "--from", folder, "--out", "a b.toml", cwd=tmp_path).stdout
    assert "lockgroove apply 'a b.toml'" in said
    assert '[types.t]\nignore = ["synced_at"]' in said
    assert parse_topology(topology_text(said)).types["t"].ignore == ("synced_at",)
    assert (tmp_path / "a b.toml").read_text().startswith("# ours")
    tried = lockgroove("replay", "--from", folder, "--what-if", tmp_path / "a b.toml", "--json")
    assert [json.loads(tried.stdout)[key] for key in ("loops_caught", "spirals_broken")] == [1, 0]


def test_an_offset_a_retry_count_or_an_id_that_pages_is_never_proposed():
    memory = Paced(BUDGET)
    steps = dict.fromkeys(("offset", "retry", "attempt", "item_id"), int) | {
        "order_id": lambda n: str(UUID(int=n)),
        "day": lambda n: f"2026-01-{n % 28 + 1:02}T09:{n:02}:00Z",
        "start_time": lambda n: f"{2000 + n}-01-01T00:00:00Z",
    }
    for field, step in steps.items():
        for length in (32, 6):
            cause = None
            for n in range(length):
                cause = memory.emit("a" if n else "start", cause, {field: step(n)}, type=field)
    assert suggestions(memory) == []


def test_it_proposes_polls_and_stall_and_leaves_a_true_loop_alone():
    memory = Memory()
    memory.chain({"plan": "gold"}, {"tier": "gold"}, {"plan": "gold"})
    memory.emit("a", memory.emit("start", data=1, type="job.poll"), 1, type="job.poll")
    cause = memory.emit("start", type="task")
    for edit in range(2):
        cause = memory.emit("b", memory.emit("a", cause, {"patch": edit}, "edit"), "fail", "test")
    assert {one.toml() for one in suggestions(memory)} == {
        '[types."job.poll"]\nrepeats = 100\n',
        '[wirings.b]\nrule = "stall"\n',
    }


def test_pagination_that_met_its_budget_is_still_a_spiral():
    memory = Memory(BUDGET)
    memory.chain(*({"offset": n} for n in range(32)))
    assert effects(memory, BUDGET + '[types.t]\nignore = ["offset"]') == [("breaks-spiral", 1, 30)]


def test_a_timestamped_poll_that_can_end_gets_repeats_and_not_a_cut():
    memory = Paced(BUDGET)
    memory.chain(*({"checked_at": at(n + 1)} for n in range(32)))
    memory.emit("a", memory.chain(*({"checked_at": at(n + 1)} for n in range(5)))[-1], type="done")
    (proposal,) = suggestions(memory)
    assert (proposal.kind, proposal.settings) == ("poll", {"ignore": ["checked_at"], "repeats": 10})


def test_suggest_sees_a_runaway_in_observe_mode_and_still_spares_a_spiral():
    def observed(*chains):
        memory = Paced(BUDGET, a='mode = "observe"')
        for payloads in chains:
            memory.chain(*payloads)
        return [one.settings for one in suggestions(memory) if one.kind == "ignore"]

    runaway = [{"plan": "gold", "synced_at": at(n)} for n in range(35)]
    assert observed(runaway) == [{"ignore": ["synced_at"]}]
    assert observed(runaway, [*runaway[:3], {"plan": "done"}]) == []


def test_a_drifting_date_is_a_spiral_even_where_it_ran_away():
    memory = Paced(BUDGET)
    memory.chain(*({"updated_at": f"{1990 - n}-05-01T09:30:00Z"} for n in range(32)))
    careless = BUDGET + '[types.t]\nignore = ["updated_at"]'
    assert (effects(memory, careless), suggestions(memory)) == ([("breaks-spiral", 1, 30)], [])


def test_events_at_one_instant_do_not_show_a_clock():
    memory = Memory(BUDGET)
    memory.chain(*({"synced_at": at(n)} for n in range(32)))
    guess = BUDGET + '[types.t]\nignore = ["synced_at"]'
    assert (effects(memory, guess), suggestions(memory)) == ([("other", 1, 30)], [])


def test_a_clock_of_any_name_is_noise_in_a_lineage_that_is_still_running():
    memory = Paced(BUDGET)
    memory.chain(*({"when": at(n)} for n in range(6)))
    assert effects(memory, BUDGET + '[types.t]\nignore = ["when"]') == [("catches-loop", 1, 4)]


def test_suggest_proposes_every_path_and_doubts_an_id():
    memory, clocks = Paced(BUDGET), list("abcdefghijkl")
    memory.chain(
        *(dict.fromkeys(clocks, at(n)) | {"ref": sha256(bytes(n)).hexdigest()} for n in range(32))
    )
    (proposal,) = suggestions(memory)
    assert proposal.settings == {"ignore": [*clocks, "ref"]}
    assert proposal.reason.endswith("so check ref first)")


def test_suggest_tries_every_proposal_however_many_there_are():
    memory, types = Paced(), [f"poll.{n:02}" for n in range(26)]
    for type in types:
        cause = memory.emit("start")
        for _ in range(2):
            cause = memory.emit("a", cause, "pending", type)
    assert sorted(one.name for one in suggestions(memory) if one.kind == "poll") == types


def test_why_and_suggest_see_progress_in_the_other_half_of_a_cycle():
    memory = Paced(BUDGET)
    cause = memory.emit("start", type="task")
    for n in range(16):
        asked = memory.emit("a", cause, {"at": at(2 * n)}, "asked")
        cause = asked.token and memory.emit("b", asked, {"text": "word " * n}, "draft")
    with History(MemoryRecording(memory)) as history:
        found = tell(history, history.find(asked.verdict.event)[0]).convergence
    assert (found.ignore, found.marked("(progress in)")) == (None, ["draft"])
    assert suggestions(memory) == []


def test_a_decode_can_be_tried_and_recorded_elements_are_not_split_again():
    form, batch = 'decode = [{ path = "$", as = "form" }]', 'split = "items"'
    memory = Paced(BUDGET, b=batch)
    last = memory.emit("start", data=b"")
    for n in range(3):
        last = memory.emit("a", last, f"plan=gold&at={at(n)}".encode())
    last = memory.emit("start")
    for n in range(2):
        last = memory.emit("b", last, {"items": [{"items": [], "at": at(n)}]})
    assert effects(memory, BUDGET, a=form, b=batch) == []
    ignoring = BUDGET + '[types.t]\nignore = ["at"]'
    assert [found[1:] for found in effects(memory, ignoring, b=batch)] == [(2, 0)]
    both = effects(memory, ignoring, a=form, b=batch)
    assert sorted(found[1:] for found in both) == [(2, 0), (2, 1)]


def test_a_batch_that_was_recorded_whole_is_left_whole_and_counted():
    memory = Paced()
    memory.chain({"items": [1, 2]}, {"other": 1})
    topology = parse_topology(topology_text(start='split = "items"', a='split = "items"'))
    (result,) = what_if(MemoryRecording(memory), [topology], Range())
    assert (result.changes, result.unread) == ([], 1)


def test_elements_are_counted_as_untested_only_if_their_decode_or_split_changes():
    memory = Paced(start='split = "items"')
    memory.emit("start", data={"items": [1, 2]})
    other = parse_topology(topology_text(start='split = "items"\ndecode = [{path="a", as="xml"}]'))
    results = what_if(MemoryRecording(memory), [memory.policy.topology, other], Range())
    assert [one.unread for one in results] == [0, 2]


def retried_once(memory):
    placed = memory.emit("start", data=1, type="order.placed")
    return memory.emit("a", memory.emit("b", placed, 1, "order.retry"), 1, "order.placed")


def test_suggest_proposes_relay_for_a_retry_chain_under_its_wirings_present_name():
    memory = Memory()
    retried_once(memory)
    text = topology_text().replace("[wirings.a]", '[wirings.c]\nrenamed_from = "a"')
    memory.apply(parse_topology(text))
    assert [(one.name, one.settings) for one in suggestions(memory)] == [
        ("c", {"rule": "relay"}),
        ("order.retry", {"repeats": 10}),
    ]


def test_suggest_proposes_no_relay_for_a_two_way_sync():
    memory = Memory()
    contact = memory.emit("start", data=1, type="contact.updated")
    memory.emit("a", memory.emit("b", contact, 1, "customer.updated"), 1, "contact.updated")
    assert suggestions(memory) == []


def test_what_follows_a_release_is_tried_too_and_the_released_event_is_marked():
    memory, relay = Memory(APPROVERS), 'rule = "relay"'
    cut = retried_once(memory)
    grant = grant_for(cut, release=True, reason="a retry", now=as_datetime(memory.now))
    memory.request(submission_record(grant, "request", "operator"))
    memory.emit("b", memory.verdicts[-1], type="order.paid")
    topology = parse_topology(topology_text(APPROVERS + "[budget]\ndepth = 2", a=relay))
    (result,) = what_if(MemoryRecording(memory), [topology], Range())
    assert [(one.type, one.effect, one.released) for one in result.changes] == [
        ("order.placed", "lets-through", True),
        ("order.paid", "breaks-spiral", False),
    ]
