//! Telling when a model has written a tool call into its text, where nothing would run it.

use std::sync::Arc;

use serde_json::Value;

use crate::epoch::ToolSpec;

/// What starts a call in the chat templates of open models.
const MARKERS: &[&str] = &[
    "<tool_call>",
    "<tool_calls>",
    "<tool_use>",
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
        tools.iter().any(|tool| tool.name == name.strip_prefix("functions.").unwrap_or(name))
    };
    let mut prose = text.split("```").step_by(2).flat_map(|part| part.split('`').step_by(2));
    !tools.is_empty() && (prose.any(has_markup) || ends_in_call(text.trim(), &is_tool))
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

/// The reply stops at a call of one of its tools, as one does that waits for the result.
fn ends_in_call(text: &str, is_tool: &dyn Fn(&str) -> bool) -> bool {
    let block = text.strip_suffix("```").and_then(|rest| rest.rsplit_once("```"));
    let (end, is_alone) = match block {
        Some((before, block)) => {
            let (language, code) = block.split_once('\n').unwrap_or(("", block));
            (code.trim(), before.is_empty() || language.starts_with("tool"))
        }
        None => (text, true),
    };
    let in_python = end
        .trim_start_matches('[')
        .split_once('(')
        .is_some_and(|(name, _)| is_tool(name) && end.trim_end_matches(']').ends_with(')'));
    let mut starts = end.match_indices(['{', '[']).take(MAX_STARTS);
    (is_alone && (in_python || (block.is_some() && has_markup(end))))
        || starts.any(|(at, _)| {
            serde_json::from_str(&end[at..]).is_ok_and(|value| is_call(&value, is_tool))
        })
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
    use crate::model::tests::tools;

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
            "```json\n{\"name\": \"tool\", \"arguments\": {}}\n```\nThat is its form.",
            "I added:\n```python\ntool(a=1)\n```",
        ] {
            assert!(!is_in(talk, &tools()), "{talk}");
        }
    }
}
