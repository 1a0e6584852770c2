"""Runs three brokers, three workers and live handlers under faults, and audits the result."""

import argparse
import re
import shutil
import signal
import sys
import tempfile
from collections import Counter
from contextlib import closing
from pathlib import Path

from chaos import auditor
from chaos.clock import Clock, GaveUpError
from chaos.cluster import Brokers
from chaos.deployment import Deployment
from chaos.faults import KINDS, Faults
from chaos.first_release import ShallowCloneError
from chaos.processes import Exit, Supervisor

# A process may end itself with a message for its operator. One that names a line of code is a bug.
_EXPLAINED = re.compile(r"error: (?!the \w+ stage failed)")
_SYMPTOMS = ("aborting a transaction", "rebuilding damaged state", "cannot write state")


def main() -> int:
    options = _parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(options.dir or tempfile.mkdtemp(prefix="lockgroove-chaos-")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        sys.exit(f"error: {folder} is not empty")
    print(f"seed {options.seed}, {options.events:,} events, {options.faults} faults, in {folder}")
    try:
        passed = _run(options, folder)
    except ShallowCloneError as error:
        sys.exit(f"error: a run needs {error}")
    except (GaveUpError, KeyboardInterrupt) as error:
        print(str(error) or "interrupted")
        passed = False
    if passed and not options.dir:
        shutil.rmtree(folder)
    print("PASSED" if passed else f"FAILED; the logs and the evidence are in {folder}")
    return int(not passed)


def _run(options: argparse.Namespace, folder: Path) -> bool:
    clock, seed, events = Clock(options.time_limit), options.seed, options.events
    with Supervisor(folder) as supervisor:
        brokers = Brokers(folder, supervisor, clock)
        brokers.start()
        routes = [route.bootstrap for route in brokers.routes]
        deployment = Deployment(
            brokers.bootstrap, folder, clock, routes=routes, try_mounting=not options.no_mount
        )
        faults, finished = Faults(deployment, brokers, options.only or list(KINDS)), True
        with deployment:
            disks = "a tmpfs" if deployment.spare.disk.is_mounted else "RLIMIT_FSIZE"
            print(f"a full disk is {disks}")
            try:
                deployment.play(
                    seed,
                    events,
                    lambda traffic: faults.strike(traffic, seed, events, options.faults),
                )
            except GaveUpError as error:
                print(f"FAILED {error}; auditing what there is")
                deployment.dump_stacks()
                finished = False
        print(
            f"{clock.elapsed:6.0f} s, {faults.healed.total()} faults healed: {dict(faults.healed)}"
        )
        exits = [one for service in deployment.supervisor.services for one in service.exits]
        first = [one for one in exits if not deployment.ran_this_release(one)]
        print(f"processes of the first release ended by themselves {len(first)} times")
        exits = [one for one in exits if one not in first] + deployment.failed_commands
        explained = _report_exits(
            exits + [one for each in supervisor.services for one in each.exits]
        )
        _report_symptoms(folder)

        for broker in brokers.nodes:  # A run that gave up may have left one down.
            broker.start()
        file = folder / "evidence.sqlite"
        evidence = auditor.gather(brokers.bootstrap, deployment.name, deployment.deeds, file)
        with closing(evidence):
            findings = auditor.audit(evidence)
        replay = auditor.run_replay(brokers.bootstrap, deployment.file, options.time_limit)
        auditor.check_replay(replay, findings)
    print(f"{findings}\n{clock.elapsed:6.0f} s in all")
    return finished and explained and not findings.failed


def _report_exits(exits: list[Exit]) -> bool:
    """Returns whether each process that ended by itself said why."""
    unexplained = [one for one in exits if one.status != 1 or not _EXPLAINED.match(one.last_words)]
    alike = Counter(
        re.sub(r"\b\d+", "N", one.last_words) for one in exits if one not in unexplained
    )
    for words, count in alike.most_common():
        print(f"started again {count} times after: {words}")
    for one in unexplained:
        print(f"FAILED {one.service} crashed with status {one.status}: {one.last_words}")
    return not unexplained


def _report_symptoms(folder: Path) -> None:
    """These show that the faults were felt."""
    seen = Counter(dict.fromkeys(_SYMPTOMS, 0))
    for log in folder.glob("worker-*.log"):
        with log.open(errors="replace") as lines:
            seen.update(symptom for line in lines for symptom in _SYMPTOMS if symptom in line)
    print("the workers logged:", ", ".join(f"{words} {count}" for words, count in seen.items()))


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "make chaos ARGS=",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--seed", type=int, default=1, help="decides the traffic, the faults and their victims")
    add("--events", type=int, default=50_000, help="the fewest events to judge")
    add("--faults", type=int, default=len(KINDS), help="the default is one of each kind")
    add("--only", nargs="+", choices=KINDS, metavar="KIND", help=f"of {', '.join(KINDS)}")
    add("--time-limit", type=float, default=3600, help="seconds, after which the run fails")
    add("--dir", help="an empty folder for the logs and the evidence, which is kept")
    add("--no-mount", action="store_true", help="use RLIMIT_FSIZE even where a tmpfs would mount")
    options = parser.parse_args()
    if options.events < 1 or options.faults < 0:
        parser.error("--events is 1 or more, and --faults 0 or more")
    return options


if __name__ == "__main__":
    sys.exit(main())
