"""Checks requests against the types of the vendors' SDKs. Usage: validate.py REQUESTS.json

The SDKs send whatever they are given, so their types are walked here, and an unknown field is a fault.
"""

import collections.abc
import importlib
import json
import sys
import types
import typing

import typing_extensions as extensions
from google.genai import types as google

TYPES = {
    "responses": "openai.types.responses.response_create_params.ResponseCreateParamsStreaming",
    "anthropic_messages": "anthropic.types.message_create_params.MessageCreateParamsStreaming",
    "chat_completions": "openai.types.chat.completion_create_params.CompletionCreateParamsStreaming",
    "cerebras": "cerebras.cloud.sdk.types.chat.completion_create_params.CompletionCreateParams",
    "groq": "groq.types.chat.completion_create_params.CompletionCreateParams",
    "mistral": "mistralai.client.models.ChatCompletionStreamRequestTypedDict",
    "openrouter": "openrouter.components.ChatRequestTypedDict",
    "together": "together.types.chat.completion_create_params.CompletionCreateParamsStreaming",
}
WRAPPERS = (extensions.Required, extensions.NotRequired, typing.Annotated)
SEQUENCES = (list, collections.abc.Iterable, collections.abc.Sequence)


def faults(value, kind, path):
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if isinstance(kind, extensions.TypeAliasType):
        return faults(value, kind.__value__, path)
    if isinstance(origin, extensions.TypeAliasType):  # Nullable[T]
        return [] if value is None else faults(value, parts[0], path)
    if origin in WRAPPERS:
        return faults(value, parts[0], path)
    if origin in (typing.Union, types.UnionType):
        tried = [faults(value, part, path) for part in parts]
        return min(tried, key=lambda found: (bool(found), sum(10 if "is not" in f else 1 for f in found)))
    if origin in (typing.Literal, extensions.Literal):
        return [] if value in parts else [f"{path}: {value!r} is not one of {parts}"]
    if extensions.is_typeddict(kind) and isinstance(value, dict):
        return field_faults(value, kind, path)
    if isinstance(value, list) and (origin in SEQUENCES or "SequenceNotStr" in str(origin)):
        return [fault for at, item in enumerate(value) for fault in faults(item, parts[0], f"{path}[{at}]")]
    if kind in (object, typing.Any) or (isinstance(value, dict) and origin in (dict, collections.abc.Mapping)):
        return []
    if kind in (str, int, float, bool, type(None)) and isinstance(value, int | float if kind is float else kind):
        return []
    return [f"{path}: {value!r:.40} is not {kind!s:.80}"]


def field_faults(value, kind, path):
    fields = extensions.get_type_hints(kind, include_extras=True)
    required = {name for name, field in fields.items() if typing.get_origin(field) is extensions.Required}
    found = [f"{path}.{name} is missing" for name in required - value.keys()]
    for name, item in value.items():
        found += faults(item, fields[name], f"{path}.{name}") if name in fields else [f"{path}.{name} is unknown"]
    return found


def gemini_faults(body):
    models = {
        "contents": google.Content,
        "tools": google.Tool,
        "systemInstruction": google.Content,
        "generationConfig": google.GenerationConfig,
    }
    try:
        for name, value in body.items():
            for item in value if isinstance(value, list) else [value]:
                # The scripted model's signatures are no base64, and are passed back unread.
                for part in item.get("parts", []):
                    part.pop("thoughtSignature", None)
                models[name].model_validate_json(json.dumps(item))
    except (KeyError, ValueError) as error:
        return [repr(error)]
    level = body["generationConfig"].get("thinkingConfig", {}).get("thinkingLevel", "LOW")
    return [] if level in google.ThinkingLevel.__members__ else [f"the thinking level {level} is unknown"]


def request_faults(provider, dialect, body):
    if dialect == "gemini":
        return gemini_faults(body)
    module, name = TYPES.get(provider, TYPES[dialect]).rsplit(".", 1)
    if provider in ("groq", "cerebras"):  # These SDKs take it as an argument of the call.
        body = {name: value for name, value in body.items() if name != "stream"}
    if provider == "anthropic":  # It goes only to Anthropic's own URL, which no test reaches.
        body["tools"][0]["eager_input_streaming"] = True
    if provider not in TYPES and body["model"].startswith(("deepseek-", "kimi-")):
        for message in body.get("messages", []):  # These vendors add it to OpenAI's API.
            message.pop("reasoning_content", None)
    for item in body.get("input", []):
        if item["type"] == "reasoning":  # With `store: false` an id would name nothing, so we send none.
            item["id"] = "rs_0"
    return faults(body, getattr(importlib.import_module(module), name), "")


def main():
    with open(sys.argv[1]) as file:
        requests = json.load(file)
    found = set()
    for provider, dialect, body in requests:
        found |= {f"{provider}: {fault}" for fault in request_faults(provider, dialect, body)}
        if not request_faults(provider, dialect, body | {"made_up": {}}):
            found.add(f"{provider}: a made-up field passes, so the check is worth nothing")
    print(f"{len(requests)} requests of {len({request[0] for request in requests})} providers")
    sys.exit("\n".join(sorted(found)) or None)


if __name__ == "__main__":
    main()
