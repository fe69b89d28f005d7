"""What `learn` stores about the tools that conversations need."""

import gzip
import json

from jevharness import Usage
from jevharness.retrieval.terms import terms
from jevharness.retrieval.usage import hashed
from tests.support import learn, says, step, tool, user

CATALOGUE = [tool(f"open_drawer_{number}", "Opens it.") for number in range(30)]


def opens(drawer, words):
    prompt = {"role": "system", "content": "The password is marzipan."}
    return [prompt, user(words), *step(f"open_drawer_{drawer}", {}, id="x"), says("Done.")]


def test_the_model_holds_only_what_three_tasks_share(tmp_path):
    common = [opens(1, f"Fetch the stapler for desk {number}") for number in range(12)]
    rare = [opens(1, "Fetch the stapler for Okonkwo"), opens(2, "Okonkwo wants his insulin")]
    retried = [[*opens(1, "Fetch Lindqvist a stapler")[:-1], says(f"Done, at try {number}.")] for number in range(5)]
    home = learn(tmp_path, common + rare + retried, "", "retrieval: {embeddings: false}", tools=CATALOGUE)
    (path,) = home.glob("models/*.gz")
    usage = Usage.model_validate(json.loads(gzip.decompress(path.read_bytes()))["usage"])
    (style,) = usage.styles
    assert usage.tools.keys() == style.tools.keys() == {"open_drawer_1"}
    stored = {*usage.tools["open_drawer_1"].terms, *style.words}
    for word in ("okonkwo", "insulin", "lindqvist", "marzipan", "stapler"):
        assert bool(stored & {hashed(word), *map(hashed, terms(word))}) == (word == "stapler")
