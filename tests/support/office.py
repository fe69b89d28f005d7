"""An agent with forty wordy tools, of which a request needs one."""

from tests.support import STRING, says, step, tool, user

DEPARTMENTS = ["payroll", "catering", "parking", "travel", "printing"]
VERBS = ["cancel", "renew", "approve", "export", "rotate", "merge", "freeze", "rename"]
SMALL_PRINT = " Give the id exactly as the system shows it, and ask first if several could be meant." * 8
OFFICE = [
    tool(f"{department}_{verb}", f"{verb} a {department} record.{SMALL_PRINT}", id=STRING)
    for department in DEPARTMENTS
    for verb in VERBS
]


def wish(number):
    """A request, and the tool that it needs."""
    department = DEPARTMENTS[number % 5]
    verb = VERBS[number // 5 % 4]
    return f"Please {verb} my {department} record {number}", f"{department}_{verb}"


def errand(number):
    words, needed = wish(number)
    return [user(words), *step(needed, {"id": str(number)}, id=f"call_{number}"), says("Done.")]


def errands(count):
    return [*map(errand, range(count))]
