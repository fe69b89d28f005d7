"""What every_point.py plays in: errands, a text game, and a script that stands in for two LLMs."""

import random

KEYS = {"attic": "mat", "cellar": "vase", "study": "rug"}
THINGS = ["lamp", "book", "clock", "teapot"]
FACTS = {room: f"The {room} key is under the {place}." for room, place in KEYS.items()}
CHATTER = ["It is raining.", "The cat is asleep.", "Somebody is whistling."]
TOOLS = ["read_order", "enter_house", "deliver", "cancel_order", "call_owner"]


class House:
    """A text game: fetch a thing from a room, which may be locked."""

    def __init__(self, dice):
        self.room, self.thing = dice.choice(list(KEYS)), dice.choice(THINGS)
        self.locked, self.slippery = dice.random() < 0.5, dice.random() < 0.5
        self.inside = self.won = self.stuck = False
        self.actions = [*(f"go {room}" for room in KEYS), *(f"lift {place}" for place in KEYS.values()), "take it"]

    @property
    def needed_fact(self):
        return FACTS[self.room] if self.stuck else None

    def best_action(self, known):
        if self.needed_fact in known:
            return f"lift {KEYS[self.room]}"
        return "take it" if self.inside else f"go {self.room}"

    def play(self, action):
        if action == f"lift {KEYS[self.room]}" and self.locked:
            self.locked = self.stuck = False
            return "You find a key."
        if action == "take it" and self.inside:
            self.won = True
            return f"You have the {self.thing}."
        if action != f"go {self.room}":
            return "Nothing happens."
        if self.slippery:
            self.slippery = False
            return "Failed: you trip on the carpet."
        self.stuck, self.inside = self.locked, not self.locked
        return f"Failed: the {self.room} is locked." if self.locked else f"You see the {self.thing}."


class Errand:
    """Read an order, fetch its thing from the house, and deliver it."""

    def __init__(self, name):
        dice = random.Random(name)
        self.order, customer = f"A{dice.randint(1000, 9999)}", f"C{dice.randint(1000, 9999)}"
        self.goal = f"Customer {customer} is waiting for order {self.order}."
        self.house = House(dice)
        self.overheard = dice.sample([*FACTS.values(), *CHATTER], 6)
        self.read = self.delivered = False

    @property
    def best_tool(self):
        return "deliver" if self.house.won else "enter_house" if self.read else "read_order"

    def call(self, tool, order):
        if tool == "read_order" and order == self.order:
            self.read = True
            return f"It is for the {self.house.thing} in the {self.house.room}."
        if tool == "deliver" and order == self.order and self.house.won:
            self.delivered = True
            return "Delivered."
        return f"That did nothing. It is still time to {self.best_tool}."


def scripted_llm(model, point, state, options, right, objection=""):
    """No LLM: it is told the right answer. It slips now and then unless corrected, and the cheap one cannot play."""
    wrong = [option for option in options if option != right]
    if right not in options or (model == "cheap" and point == "action"):
        return wrong[0]
    dice = random.Random(point + state)
    slips = wrong and not objection and point != "action" and dice.random() < 0.1
    return dice.choice(wrong) if slips else right
