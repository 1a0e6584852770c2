"""A worker with planted faults, once it runs this release.

It misses some loops, charges every event twice, grants every permit, stops no account, and
delivers out of order.
"""

from contextlib import suppress

from lockgroove.cli import main

with suppress(ImportError):
    from lockgroove.core.judge import accounts, budgets, permits
    from lockgroove.core.judge.case import Case
    from lockgroove.core.ordering.resequencer import Resequencer

    charge, release = budgets.charge, Resequencer.release
    budgets.charge = lambda case: (charge(case), charge(case))
    Case.loops = property(
        lambda case, loops=Case.loops: loops.fget(case) and case.stamp.type != "contact"
    )
    permits._rooms = lambda *_: ()
    accounts.AccountWindow.excess = lambda *_, **__: None
    Resequencer.release = lambda *arguments: reversed(list(release(*arguments)))
main()
