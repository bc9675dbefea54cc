import json

from tests.drive_recordings import drive


def recording(steps):
    messages = [{"role": "user", "content": "Go."}]
    for number in range(steps - 1):
        call = {"id": f"call_{number}", "type": "function", "function": {"name": "bash", "arguments": '{"cmd": "ls"}'}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": "é\n"})
    return json.dumps({"id": steps, "messages": [*messages, {"role": "assistant", "content": "Done."}]})


async def test_exactly_the_runs_over_the_cap_stop_and_no_body_changes(tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_text("\n".join(map(recording, (1, 12, 13))))

    counts = await drive([path])

    assert (counts["roomy: steps"], counts["capped: stops"]) == (52, 2)
    assert (counts["changed bodies"], counts["wrong endings"]) == (0, 0)
