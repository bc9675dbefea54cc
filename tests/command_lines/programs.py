"""The real Claude Code and Codex, each set up by its recipe in the manual."""

import asyncio
import json
import os
import re
import shutil
import signal
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from tests.support.provider import call
from tests.support.proxy import KEY

ROOT = Path(__file__).parents[2]
BIN = ROOT / ".tools" / "command-lines" / "node_modules" / ".bin"
MANUAL = (ROOT / "docs" / "command-lines.md").read_text("utf-8")
PROMPT = "Make some empty files."


def recipe(heading, language, url):
    """The first code block in a language under a heading of the manual, aimed at this proxy."""
    block = re.search(rf"^#+ {heading}\n.*?```{language}\n(.*?)```", MANUAL, re.DOTALL | re.MULTILINE)[1]
    return block.replace("http://127.0.0.1:4100", url)


@dataclass
class Exit:
    status: int
    output: str


class Program:
    def __init__(self, folder, tap):
        self.home, self.work, self.tap = folder / "home", folder / "work", tap
        self.home.mkdir()
        self.work.mkdir()

    @property
    def files(self):
        """What the model's commands made."""
        return sorted(path.name for path in self.work.glob("file-*"))

    async def _run(self, variables, name, *arguments):
        node = Path(shutil.which("node")).parent
        variables = {"HOME": self.home, "TMPDIR": self.home, "PATH": f"{node}:/usr/bin:/bin"} | variables
        command = ["env", "-i", *(f"{key}={value}" for key, value in variables.items()), BIN / name, *arguments]
        process = await asyncio.create_subprocess_exec(
            *command, cwd=self.work, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, start_new_session=True
        )
        try:
            async with asyncio.timeout(90):
                output = (await process.communicate())[0].decode()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
        print(output)
        return Exit(process.returncode, output)


class ClaudeCode(Program):
    tool = "Bash"
    route = "/anthropic/v1/messages"
    session_header = "X-Claude-Code-Session-Id"
    stop_status = 402

    @property
    def logs(self):
        return self.home / ".claude" / "projects"

    @property
    def cached_usage(self):
        cache = {"cache_read_input_tokens": 9000, "cache_creation_input_tokens": 700}
        return {"input_tokens": 300, "output_tokens": 20} | cache

    def other_tool(self):
        return call("Read", file_path=str(self.work / "file-1"))

    def touch(self, name):
        return call("Bash", command=f"touch {name}")

    async def run(self, prompt=PROMPT, *arguments):
        (self.home / ".claude").mkdir(exist_ok=True)
        permissions = {"defaultMode": "default", "allow": ["Bash(touch *)"]}
        (self.home / ".claude" / "settings.json").write_text(json.dumps({"permissions": permissions}))
        variables = dict(re.findall(r"export (\w+)=(\S+)", recipe("Claude Code", "sh", self.tap.url)))
        variables |= {"ANTHROPIC_API_KEY": KEY, "DISABLE_TELEMETRY": "1", "DISABLE_ERROR_REPORTING": "1"}
        return await self._run(variables | {"DISABLE_AUTOUPDATER": "1"}, "claude", "-p", prompt, *arguments)


class Codex(Program):
    tool = "exec"
    route = "/openai/v1/responses"
    session_header = "session-id"
    stop_status = 400

    @property
    def logs(self):
        return self.home / ".codex" / "sessions"

    @property
    def cached_usage(self):
        cache = {"input_tokens_details": {"cached_tokens": 9000, "cache_write_tokens": 700}}
        return {"input_tokens": 10_000, "output_tokens": 20, "total_tokens": 10_020} | cache

    def other_tool(self):
        return call("wait", cell_id="none")

    def script(self, javascript):
        return replace(call("exec"), text=javascript, kind="custom")

    def touch(self, name):
        return self.script(f"text(await tools.exec_command({{cmd: 'touch {name}'}}))")

    async def run(self, prompt=PROMPT, config=""):
        (self.home / ".codex").mkdir(exist_ok=True)
        quiet = 'sandbox_mode = "workspace-write"\napproval_policy = "never"\nanalytics.enabled = false\n'
        (self.home / ".codex" / "config.toml").write_text(quiet + recipe("Codex", "toml", self.tap.url) + config)
        return await self._run({"OPENAI_API_KEY": KEY}, "codex", "exec", "--skip-git-repo-check", prompt)
