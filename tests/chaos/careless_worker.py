"""A worker with faults planted in its judge: it sees no loops, and charges every event twice."""

from lockgroove.cli import main
from lockgroove.core.judge import budgets
from lockgroove.core.judge.case import Case

charge = budgets.charge
budgets.charge = lambda case: (charge(case), charge(case))
Case.loops = False
main()
