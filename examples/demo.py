"""`make demo`: a loop is cut, a spiral is not, a runaway is bounded, and a page gets through."""

import json
import shlex
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from rich.console import Console
from rich.text import Text

from examples.fan_out import TOKENS_PER_ANSWER
from examples.refinement import ROUNDS
from examples.rig import Rig
from lockgroove import Event, LockgrooveError

EXAMPLES = [
    "two_way_sync",
    "refinement",
    "writer_and_reviewer",
    "paging",
    "plain_client",
    "plan_review",
]
TOPICS = [f"topic {number}" for number in range(20)]

console = Console(highlight=False, markup=False, soft_wrap=True)


def scene(title: str) -> None:
    console.print(f"\n{title}", style="bold")


def show(events: list[Event]) -> None:
    for index, event in enumerate(events):
        if len(events) > 6 and 2 <= index < len(events) - 2:
            if index == 2:
                console.print(f"    ... {len(events) - 4} more, all delivered", style="dim")
            continue
        outcome = event.verdict + (f" ({event.reason})" if event.reason else "")
        style = "green" if event.verdict == "delivered" else "bold red"
        row = f"  {event.depth:>3}  {event.wiring:<11} {event.type:<17} "
        console.print(Text.assemble(row, (outcome, style)))


def run(rig: Rig, *arguments: str) -> None:
    console.print(f"  $ lockgroove {shlex.join(arguments)}", style="cyan")
    for line in rig.lockgroove(*arguments).splitlines():
        console.print(f"  {line}")


def refused(event: Event) -> bool:
    return event.verdict != "delivered"


def play(rig: Rig) -> None:
    for example in EXAMPLES:
        rig.start(f"examples.{example}")
    fan_out_log = rig.start("examples.fan_out")
    rig.start_existing_service("catalogue", reads="pricing")
    rig.start_existing_service("pricing", reads="catalogue")
    rig.write_plainly("catalogue", "lamp", {"product": "lamp", "price": 40})
    send = rig.people.send
    send(
        "contact.updated", {"plan": "gold", "updated_at": "2030-01-01T09:00Z"}, subject="contact/7"
    )
    send("estimate.made", {"terms": 0, "pi": 0}, subject="pi")
    send("brief.written", {"text": "word " * 400, "draft": 0, "word_limit": 0}, subject="post/1")
    send("disk.filling", {"percent": 91}, subject="disk/1")
    send("order.placed", {"items": 2}, subject="order/1")
    send("plan.requested", {"version": 0, "cost": 1000}, subject="plan/1")
    send("question.asked", {"topics": TOPICS}, subject="question/1")

    scene("1. A two-way sync is cut at its first repeat")
    sync = rig.follow("contact/7", refused)
    show(sync)
    run(rig, "why", sync[-1].event_id)

    scene("2. Two agents never agree, and their token budget stops them")
    show(rig.follow("post/1", refused))
    run(rig, "tail", "budget-exhausted", "--wiring", "writer")

    scene("3. A page gets through, though its lineage's budget is spent")
    show(rig.follow("disk/1", lambda event: event.type == "page.raised"))

    scene("4. A service joins with a plain Kafka client, by copying one header")
    show(rig.follow("order/1", lambda event: event.type == "stock.held"))

    scene(f"5. A {ROUNDS}-round refinement is delivered whole")
    rounds = rig.follow("pi", lambda event: refused(event) or event.depth == ROUNDS)
    show(rounds)
    console.print(f"  After {rounds[-1].data['terms']} rounds, pi is {rounds[-1].data['pi']:.4f}.")

    scene("6. A plan runs out of rounds; a person corrects it, and one review runs")
    rework = rig.follow("plan/1", refused)
    show(rework)
    console.print("  Turned down, it stays put, and the planner is not woken:")
    recover(rig, rework[-1], 600)
    show(rig.follow("plan/1", lambda event: event.reason == "not-accepted")[-1:])
    console.print("  A further attempt takes a further grant. Accepted, it goes on:")
    recover(rig, rework[-1], 450)
    after = rig.follow("plan/1", lambda event: event.type == "work.started")
    show([event for event in after if event.grant and not refused(event)])

    scene("7. Two existing services change only the topic that they read, and their loop is cut")
    echo = rig.follow("lamp", refused)
    show(echo)
    run(rig, "tail", "suppressed-loop", "--wiring", "catalogue")

    scene(f"8. A fan-out of {len(TOPICS)} reserves before each call, and stops inside its budget")
    show_fan_out(rig, fan_out_log)


def show_fan_out(rig: Rig, log: Path) -> None:
    def calls() -> list[Event]:
        return [event for event in rig.events("question/1") if event.wiring == "researcher"]

    rig.wait(lambda: len(calls()) == len(TOPICS) and "Sorry" in log.read_text())
    skipped = list(filter(refused, calls()))
    made, limit = len(TOPICS) - len(skipped), rig.topology.budget.tokens
    console.print(f"  {made} calls spent {made * TOKENS_PER_ANSWER:,} of {limit:,f} tokens.")
    console.print(f"  {len(skipped)} were not made. Each is on record, and can be recovered:")
    show(skipped[:1])
    told = next(line for line in log.read_text().splitlines() if "Sorry" in line)
    console.print(f"  The application tells its user: {told}")


def recover(rig: Rig, plan: Event, cost: int) -> None:
    artifact, grant = f"plan-{cost}.json", f"grant-{cost}.json"
    (rig.folder / artifact).write_text(json.dumps(plan.data | {"cost": cost}))
    terms = ["--to", "plan-review", "--accept", "plan.approved", "--then", "builder"]
    files = ["--artifact", artifact, "--key", "id_ed25519", "--out", grant]
    run(rig, "recover", "grant", plan.event_id, *files, *terms, "--reason", "cut the scope")
    run(rig, "recover", "submit", grant)


def offer_console(rig: Rig) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        console.print("In a terminal, the demo now offers its console.")
        return
    log = rig.start("lockgroove", "console", "--http", "0")
    rig.wait(lambda: "ready" in log.read_text())
    url = next(word for word in log.read_text().split() if word.startswith("http"))
    with suppress(KeyboardInterrupt, EOFError):
        input(f"See it all in the console, at {url.rstrip('.')} (Enter ends the demo) ")


def main() -> None:
    started = time.monotonic()
    try:
        with ExitStack() as stack:
            rig = Rig(stack, console.print)
            play(rig)
            console.print(
                f"\nThat took {time.monotonic() - started:.0f} s. The code is in examples/."
            )
            offer_console(rig)
    except LockgrooveError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
