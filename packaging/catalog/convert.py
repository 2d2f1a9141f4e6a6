"""Has hermesd refresh its catalogue from the installed packages. Usage: convert.py HERMESD HOME"""

import dataclasses
import importlib
import importlib.metadata
import json
import subprocess
import sys
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any


def published(value: Any) -> Any:
    """One of genai-prices' objects, as its JSON file has it."""
    if isinstance(value, Decimal):
        return float(value)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    fields = vars(value)
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)} | fields
    return {name.rstrip("_"): item for name, item in fields.items() if item is not None and name[0] != "_"}


def documents() -> dict[str, bytes]:
    providers = importlib.import_module("genai_prices.data").providers
    prices = json.dumps([{"id": each.id, "models": each.models} for each in providers], default=published)
    # Importing LiteLLM would need its dependencies, and would download the same file.
    abilities = importlib.metadata.distribution("litellm").locate_file(
        "litellm/model_prices_and_context_window_backup.json"
    )
    return {"/prices": prices.encode(), "/abilities": abilities.read_text().encode()}


def main() -> None:
    served = documents()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()
            self.wfile.write(served[self.path])

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    env = {"HERMES_CATALOG_PRICES_URL": f"{url}/prices", "HERMES_CATALOG_ABILITIES_URL": f"{url}/abilities"}
    command = [sys.argv[1], "--home", sys.argv[2], "--refresh-catalog"]
    result = json.loads(subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout)
    if "models" not in result:
        sys.exit(f"no catalogue was made: {result}")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("genai-prices", "litellm"))
    print(f"{result['models']} models, from {versions}")


if __name__ == "__main__":
    main()
