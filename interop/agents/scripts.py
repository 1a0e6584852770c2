"""What the stub's model says."""


def look(query, page=0):
    return "look", {"query": query, "page": page}


def forever(*calls):
    return lambda prompt, turn: list(calls)


def for_turns(count, calls):
    return lambda prompt, turn: calls(turn) if turn < count else "done"


def delegating(tasks, inner):
    """The outer agent hands out its tasks in one turn, and then answers."""
    outer = for_turns(1, lambda turn: [("delegate", {"input": task}) for task in tasks])
    return lambda prompt, turn: (inner if prompt in tasks else outer)(prompt, turn)


STUCK = forever(look("same"))
PROGRESS = for_turns(50, lambda turn: [look("pages", turn)])
