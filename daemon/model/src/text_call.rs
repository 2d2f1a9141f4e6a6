//! Telling when a model has written a tool call into its text, where nothing would run it.

use std::sync::Arc;

use hermes_core::epoch::ToolSpec;
use serde_json::Value;

/// What starts a call in the chat templates of open models.
const MARKERS: &[&str] = &[
    "<tool_call>",
    "<tool_calls>",
    "<tool_use>",
    // A small model may also make up the result of a call.
    "<tool_response>",
    "<TOOLCALL>",
    "<function_call>",
    "<function_calls>",
    "<minimax:tool_call>",
    "<seed:tool_call>",
    "[TOOL_CALLS]",
    "[TOOL_REQUEST]",
    "<|python_tag|>",
    "<|tool_call>",
    "<|tool_call|>",
    "<|tool_call_begin|>",
    "<|tool_call_start|>",
    "<|tool_calls_section_begin|>",
    "<｜tool▁calls▁begin｜>",
    "<｜DSML｜",
    "<function=",
    "<invoke name=",
    "to=functions.",
];
/// A longer text is searched for a call in JSON only at its start.
const MAX_STARTS: usize = 64;

/// Markup that is quoted as code, or only named in a sentence, is no call.
pub fn is_in(text: &str, tools: &[Arc<ToolSpec>]) -> bool {
    let is_tool = |name: &str| {
        let name = name.rsplit_once('.').map_or(name, |(_, name)| name);
        tools.iter().any(|tool| tool.name == name)
    };
    let parts = || text.split("```");
    let mut prose = parts().step_by(2).flat_map(|part| part.split('`').step_by(2));
    let is_alone = parts().step_by(2).all(|prose| prose.trim().is_empty());
    !tools.is_empty()
        && (prose.any(|it| has_markup(it) || has_tag(it, &is_tool) || has_action(it, &is_tool))
            || parts().skip(1).step_by(2).any(|block| is_call_block(block, is_alone, &is_tool))
            || is_python_call(text.trim(), &is_tool)
            || ends_in_json_call(text.trim(), &is_tool))
}

fn has_markup(prose: &str) -> bool {
    MARKERS.iter().any(|marker| {
        prose.match_indices(marker).any(|(at, _)| {
            let after = &prose[at + marker.len()..];
            after.starts_with(|c: char| c.is_alphanumeric() || "\"\n".contains(c))
                || after.trim_start().starts_with(['{', '[', '<'])
        })
    })
}

/// Whether a line starts with a tag that is named after a tool.
fn has_tag(prose: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let tags = prose.lines().filter_map(|line| line.trim_start().strip_prefix('<'));
    tags.filter_map(|tag| tag.split_once(['>', ' '])).any(|(name, _)| is_tool(name))
}

/// Whether the text has a call in the form of ReAct prompts.
fn has_action(prose: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let mut actions = prose.lines().filter_map(|line| line.trim().strip_prefix("Action:"));
    prose.contains("Action Input:") && actions.any(|name| is_tool(name.trim()))
}

/// A block that is marked `text` is how a model shows a call without making it.
fn is_call_block(block: &str, is_alone: bool, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let (language, code) = block.split_once('\n').unwrap_or(("", block));
    let code = code.trim();
    match language.trim() {
        "text" => false,
        language if is_alone || language.starts_with("tool") => {
            is_python_call(code, is_tool) || has_markup(code) || ends_in_json_call(code, is_tool)
        }
        _ => ends_in_json_call(code, is_tool),
    }
}

fn is_python_call(code: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let call = code.trim_start_matches('[').trim_start_matches("print(");
    call.split_once('(').is_some_and(|(name, _)| !name.contains(' ') && is_tool(name))
        && code.trim_end_matches(']').ends_with(')')
}

fn ends_in_json_call(text: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let mut starts = text.match_indices(['{', '[']).take(MAX_STARTS);
    starts.any(|(at, _)| serde_json::from_str(&text[at..]).is_ok_and(|it| is_call(&it, is_tool)))
}

fn is_call(value: &Value, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let names = ["name", "tool", "tool_name", "function"];
    let arguments = ["arguments", "parameters", "args", "input"];
    let inner = [&value[0], &value["tool_calls"], &value["function"], &value["function_call"]];
    // A tool's definition has the same fields as a call of it, and a description.
    (names.iter().any(|field| value[field].as_str().is_some_and(is_tool))
        && arguments.iter().any(|field| value.get(field).is_some())
        && value.get("description").is_none())
        || inner.into_iter().any(|inner| !inner.is_null() && is_call(inner, is_tool))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::tools;

    #[test]
    fn calls_are_told_from_talk_of_calls() {
        for call in [
            "I will look.\n<tool_call>\n{\"name\": \"other\", \"arguments\": {",
            "<tool_call>tool<arg_key>a</arg_key></tool_call>",
            "<function=tool>\n<parameter=a>1</parameter>",
            "[TOOL_CALLS]tool[ARGS]{}",
            "<|channel|>commentary to=functions.tool <|message|>{}",
            r#"{"name": "tool", "parameters": {"a": 1}}"#,
            r#"Next: [{"type": "function", "function": {"name": "tool", "arguments": "{}"}}]"#,
            "Let me run it.\n```json\n{\"name\": \"tool\", \"arguments\": {}}\n```",
            "```xml\n<tool_call>{}</tool_call>\n```",
            "[tool(a=1)]",
            "<tool_response>\n{\"output\": 1}",
            "```tool_code\nprint(default_api.tool(a=1))\n```\nDone.",
            "```json\n{\"name\": \"tool\", \"arguments\": {}}\n```\nI made the file.",
            "Thought: look.\nAction: tool\nAction Input: {}",
            "<tool>\n<a>1</a>\n</tool>",
            "Now:\n```tool_code\ntool(a=1)\n```",
        ] {
            assert!(is_in(call, &tools()), "{call}");
            assert!(!is_in(call, &[]), "{call}");
        }
        for talk in [
            "The parser now reads the <tool_call> tag, and `<tool_call>{}` too.",
            "It looks like this:\n```\n<tool_call>\n{}\n</tool_call>\n```",
            r#"{"name": "Ada", "arguments": ["for", "against"]}"#,
            r#"{"name": "tool", "description": "A tool.", "parameters": {}}"#,
            "```text\n{\"name\": \"tool\", \"arguments\": {}}\n```\nThat is its form.",
            "I added:\n```python\ntool(a=1)\n```",
        ] {
            assert!(!is_in(talk, &tools()), "{talk}");
        }
    }
}
