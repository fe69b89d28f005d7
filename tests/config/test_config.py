import pytest

from jevharness import ConfigError, Harness
from tests.support import episode, request, run, run_json, write_logs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("control: 0\ntools:\n  readonly: []\n", r"yaml:3: tools.readonly is not a setting. Did you mean read_only\?"),
        ("points:\n  tool: {threshold: 90}\n", "yaml:2: points.tool.threshold: 90 is not valid. Use auto, or a number"),
        ("control: 5%\n", "yaml:1: control: '5%' is not valid"),
        ("control: true\n", "yaml:1: control: True is not valid"),
        ("control: 0\ncontrol: 1\n", "yaml:2: found duplicate key"),
        ("tools:\n  read_only: [*_get]\n", "yaml:2: .* in quotes"),
        ("tools:\n\tread_only: []\n", "yaml:2: "),
        ("tools: [get_x]\n", "yaml:1: tools must hold `key: value` lines: read_only"),
        ("journal:\n  retention_days:\n", "yaml:2: journal.retention_days: It is empty"),
        ("journal:\n  redact: # to do\n", "yaml:2: journal.redact: It is empty"),
        ("points:\n  tool: {mode: ~}\n", "yaml:2: points.tool.mode: It is empty"),
        ("- a\n", "the top level must hold"),
        ("[" * 5000, "yaml"),
    ],
)
def test_a_bad_setting_is_named_with_its_line_and_cure(tmp_path, text, message):
    (tmp_path / "jevharness.yaml").write_text(text)
    with pytest.raises(ConfigError, match=message):
        Harness(tmp_path)
    result = run("status", "--home", tmp_path)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbftools:\r\n  read_only: [get_*, find_*]\r\n",
        "tools: {read_only: ['get_*']}".encode("utf-16"),
        b"tools:\n  read_only: get_*, find_*\npoints:\n  # tool: {mode: shadow}\n",
    ],
)
def test_a_file_as_people_save_it_is_understood(home, content):
    (home / "jevharness.yaml").write_bytes(content)
    assert Harness(home).before_llm(request()).local


def test_a_mapping_overrides_only_its_own_keys(home):
    (home / "jevharness.yaml").write_text(
        "tools: {read_only: ['get_*']}\ncontrol: 0\npoints: {tool: {mode: shadow}, argument: {mode: cascade}}"
    )
    assert Harness(home, {"points": {"tool": {"threshold": "auto"}}}).before_llm(request()).reason == "shadow"
    assert Harness(home, {"points": {"tool": {"mode": "cascade"}}, "tools": None}).before_llm(request()).local


def test_a_mistake_is_blamed_on_the_source_that_holds_it(home):
    (home / "jevharness.yaml").write_text("limits:\n  retries: 9\n")
    with pytest.raises(ConfigError, match=r"yaml:2: limits\.retries"):
        Harness(home, {"limits": {"local_steps": 1}})
    with pytest.raises(ConfigError, match=r"^config: limits\.retries"):
        Harness(home, {"limits": {"retries": 8}})


def test_a_named_file_must_exist(tmp_path):
    with pytest.raises(ConfigError, match="No such file"):
        Harness(config=tmp_path / "missing.yaml")


@pytest.mark.parametrize(("point", "reason"), [("tool", "tool_unsure"), ("argument", "argument_unsure")])
def test_a_number_overrides_the_calibrated_threshold(home, point, reason):
    from jevharness import Proposal

    class Middling:
        def propose(self, conversation):
            return [Proposal("get_member", {"member_id": "M10900"}, 0.8, 0.8)]

    points = {"tool": {"threshold": 0.7}, "argument": {"threshold": 0.7}}
    settings = {"tools": {"read_only": ["*"]}, "points": points}
    assert Harness(home, settings, decider=Middling()).before_llm(request()).local
    points[point] = {"threshold": 0.9}
    assert Harness(home, settings, decider=Middling()).before_llm(request()).reason == reason
    assert (
        Harness(home, settings | {"points": {"tool": {"threshold": 1}}}).before_llm(request()).reason == "tool_unsure"
    )


def test_a_tighter_bound_than_the_evidence_meets_suspends_delegation(home):
    settings = {"tools": {"read_only": ["*"]}, "calibration": {"max_waste": 0.001}}
    assert Harness(home, settings).before_llm(request()).reason == "unproven"


@pytest.mark.parametrize(
    "mine",
    [
        "# Ours.\ncontrol: 0.1  # agreed\ntools:\n  read_only:\n    - 'get_*'  # checked\n    - old\n",
        "# Ours.\ncontrol: 0.1  # agreed\n",
        "# Ours.\n# Only comments.\n",
    ],
)
def test_learn_keeps_the_users_edits_and_comments(tmp_path, mine):
    (tmp_path / "jevharness.yaml").write_text(mine)
    logs = write_logs(tmp_path / "logs.jsonl", map(episode, range(3)))
    run_json("learn", logs, "--home", tmp_path, "--read-only", "get_*,*_member")
    kept = (tmp_path / "jevharness.yaml").read_text()
    assert all(line in kept for line in mine.splitlines() if "old" not in line)
    assert run_json("audit", logs, "--home", tmp_path)["read_only"] == ["find_member", "get_loan", "get_member"]
