"""How each program is configured and driven."""

from __future__ import annotations

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path

from box import Box
from model import Call, Request

MAX_CHILDREN = 256


@dataclass
class Program:
    name: str
    binary: str

    def configure(self, box: Box) -> None:
        raise NotImplementedError

    def args(self, prompt: str) -> list[str]:
        raise NotImplementedError

    def config_get(self) -> list[str]:
        """Its nearest command to `hermes config get`."""
        raise NotImplementedError

    def shell(self, command: str) -> Call:
        raise NotImplementedError

    def read(self, path: Path) -> Call | None:
        return None

    def delegate(self, goals: list[str]) -> list[Call]:
        raise NotImplementedError

    def collect(self, request: Request) -> list[Call]:
        """Calls that wait for children still running, where delegating does not block."""
        return []


class Hermes(Program):
    """This program and the Python one, which read the same config."""

    def configure(self, box: Box) -> None:
        box.write(".hermes/config.yaml", f"""\
model:
  default: bench-model
  provider: custom
  base_url: {box.model.url}
  api_key: bench
  context_length: 1000000
delegation:
  max_concurrent_children: {MAX_CHILDREN}
  max_spawns_per_turn: {MAX_CHILDREN}
model_catalog:
  enabled: false
security:
  tirith_enabled: false
  allow_lazy_installs: false
auxiliary:
  title_generation:
    enabled: false
""")
        # These two look-ups of the Python program have no switch; a fresh cache stops them.
        box.write(".hermes/models_dev_cache.json", '{"bench": {"models": {}}}')
        check = {"ts": time.time(), "behind": 0, "rev": None, "ver": "0.19.0"}
        box.write(".hermes/.update_check", json.dumps(check))

    def args(self, prompt: str) -> list[str]:
        return ["-z", prompt]

    def config_get(self) -> list[str]:
        return ["config", "get", "model.default"]

    def shell(self, command: str) -> Call:
        return Call("terminal", {"command": command})

    def read(self, path: Path) -> Call:
        return Call("read_file", {"path": str(path)})

    def delegate(self, goals: list[str]) -> list[Call]:
        return [Call("delegate_task", {"tasks": [{"goal": g} for g in goals]})]


class Codex(Program):
    def configure(self, box: Box) -> None:
        box.write(".codex/config.toml", f"""\
model = "bench-model"
model_provider = "bench"
model_context_window = 1000000
approval_policy = "never"
sandbox_mode = "danger-full-access"  # the other peers run unsandboxed too
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
agents.max_threads = {MAX_CHILDREN}
features = {{ plugins = false, apps = false, daemon_updates = false }}
model_providers.bench = {{ name = "bench", base_url = "{box.model.url}", wire_api = "responses" }}
""")

    def args(self, prompt: str) -> list[str]:
        return ["exec", "--skip-git-repo-check", prompt]

    def config_get(self) -> list[str]:
        return ["features", "list"]

    def shell(self, command: str) -> Call:
        return Call("exec_command", {"cmd": command, "yield_time_ms": 30000})

    def delegate(self, goals: list[str]) -> list[Call]:
        return [Call("spawn_agent", {"message": g}, "multi_agent_v1") for g in goals]

    def children(self, request: Request) -> list[str]:
        found = re.findall(r"agent_id\W+([0-9a-f-]{36})", "".join(request.results))
        return list(dict.fromkeys(found))

    def collect(self, request: Request) -> list[Call]:
        ended = "".join(r for r in request.results if "timed_out" in r)
        running = [c for c in self.children(request) if c not in ended]
        return [Call("wait_agent", {"targets": running}, "multi_agent_v1")] if running else []


class Opencode(Program):
    def configure(self, box: Box) -> None:
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": box.model.url, "apiKey": "bench"},
            "models": {"bench-model": {"limit": {"context": 1000000, "output": 8192}}},
        }
        box.write(".config/opencode/opencode.json", json.dumps({
            "model": "bench/bench-model", "autoupdate": False, "share": "disabled",
            "permission": "allow", "enabled_providers": ["bench"], "provider": {"bench": provider},
            "agent": {"title": {"disable": True}},
        }))
        # Mark the plugin SDK as installed, or every start tries to fetch it from npm.
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        box.write(".config/opencode/package-lock.json", json.dumps(lock))
        box.write(".config/opencode/node_modules/.keep", "")
        for off in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"):
            box.env[f"OPENCODE_DISABLE_{off}"] = "1"
        box.env |= {"OPENCODE_PURE": "1", "npm_config_offline": "true"}

    def args(self, prompt: str) -> list[str]:
        return ["run", prompt]

    def config_get(self) -> list[str]:
        return ["debug", "config"]

    def shell(self, command: str) -> Call:
        return Call("bash", {"command": command})

    def read(self, path: Path) -> Call:
        return Call("read", {"filePath": str(path)})

    def delegate(self, goals: list[str]) -> list[Call]:
        return [Call("task", {"description": "bench", "prompt": g, "subagent_type": "general"})
                for g in goals]
