"""A second task for a weak LLM, on which nothing was tuned: questions about staff, answered by lookups."""

from __future__ import annotations

import random

from jevharness.conversation import CallKey, Json, canonical
from jevharness.gym.desk import Desk
from jevharness.gym.shop import FIRST_NAMES, LAST_NAMES, definition

PARAMETERS = {
    "find_employee": ("Find an employee by username.", "username"),
    "get_team": ("Get a team's name and its office id.", "team_id"),
    "get_office": ("Get the city that an office is in.", "office_id"),
    "get_laptop": ("Get a laptop's maker and its warranty id.", "laptop_id"),
    "get_warranty": ("Get the year in which a warranty ends.", "warranty_id"),
}
TOOLS = [definition(name, description, [parameter]) for name, (description, parameter) in PARAMETERS.items()]
POLICY = "You answer questions about staff. Use the tools to look everything up, then answer in one short sentence."
QUESTIONS = {
    "get_team": ("What is the name of the team of {}?", "Tell me which team user {} is in."),
    "get_office": ("In which city does {} work?", "Find employee {} and tell me the city of their office."),
    "get_laptop": ("Who made the laptop of {}?", "Look up user {}. What make is their laptop?"),
    "get_warranty": (
        "When does the laptop warranty of {} end?",
        "Find employee {}. Which year does their warranty end?",
    ),
}


def make_question(seed: str) -> Desk:
    rng = random.Random(seed)
    user = f"{rng.choice(FIRST_NAMES)[0]}{rng.choice(LAST_NAMES)}{rng.randrange(10, 100)}".lower()
    team, office, laptop, warranty = (f"{letter}{rng.randrange(1000, 10_000)}" for letter in "TOLW")
    facts = {
        "get_team": rng.choice(("Payments", "Search", "Growth", "Security", "Logistics")),
        "get_office": rng.choice(("Lisbon", "Tallinn", "Nairobi", "Osaka", "Denver")),
        "get_laptop": rng.choice(("Lenovo", "Dell", "Asus", "Acer")),
        "get_warranty": str(rng.randrange(2028, 2034)),
    }
    found: dict[str, tuple[str, Json]] = {
        "find_employee": (user, {"team_id": team, "laptop_id": laptop}),
        "get_team": (team, {"name": facts["get_team"], "office_id": office}),
        "get_office": (office, {"city": facts["get_office"]}),
        "get_laptop": (laptop, {"maker": facts["get_laptop"], "warranty_id": warranty}),
        "get_warranty": (warranty, {"ends": facts["get_warranty"]}),
    }
    keys: dict[str, CallKey] = {name: (name, canonical({PARAMETERS[name][1]: found[name][0]})) for name in found}
    last = rng.choice(list(QUESTIONS))
    between = {"get_office": ["get_team"], "get_warranty": ["get_laptop"]}.get(last, [])
    question = rng.choice(QUESTIONS[last]).format(user)
    results = {keys[name]: result for name, (_, result) in found.items()}
    needed = [keys[name] for name in ("find_employee", *between, last)]
    return Desk(POLICY, question, question, results, needed, facts[last], patience=0)
