import pytest

from tests.support import TOOLS, episode, run_json, tool, write_logs


@pytest.mark.parametrize(
    ("definition", "is_suggested"),
    [
        (tool("Grep", "A powerful search tool built on ripgrep"), True),
        (tool("Glob", "- Fast file pattern matching tool"), True),
        (tool("mcp__post__message", "Fetches one message."), True),
        (tool("directory_tree", "A recursive view of a folder."), True),
        (tool("weather", "Returns the forecast."), True),
        (tool("inventory", "Stock levels. Read-only."), True),
        (tool("inventory", "Stock levels.") | {"annotations": {"readOnlyHint": True}}, True),
        (tool("get_mail") | {"annotations": {"readOnlyHint": False}}, False),
        (tool("mcp__search__reindex", "Builds the index again."), False),
        (tool("return_items", "Returns items for a refund."), False),
        (tool("chmod", "Makes a file read-only."), False),
        (tool("delegate_to_search_agent", "Handoff to the search agent."), False),
    ],
)
def test_a_tool_is_suggested_where_the_request_shows_that_it_only_reads(tmp_path, definition, is_suggested):
    logs = write_logs(tmp_path / "logs.jsonl", [episode(1)], tools=[*TOOLS, definition])
    assert (definition["function"]["name"] in run_json("audit", logs)["looks_read_only"]) == is_suggested
