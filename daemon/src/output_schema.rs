//! A task's `output_schema`, and the JSON that a reply holds for it.

use anyhow::{Context, Result, anyhow, bail, ensure};
use boon::{CompileError, Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use hermes_proto::text::one_line;
use serde_json::Value;

const MAX_BYTES: usize = 64 << 10;
const NAME: &str = "task:///output_schema";

pub fn check(schema: &Value) -> Result<()> {
    ensure!(
        schema.is_object(),
        "`output_schema` must be a JSON Schema, such as {{\"type\": \"object\"}}"
    );
    ensure!(schema.to_string().len() <= MAX_BYTES, "`output_schema` is over the limit of 64 KiB");
    compile(schema).map(drop)
}

/// The first JSON in `reply` that fits.
pub fn fit(schema: &Value, reply: &str) -> Result<Value> {
    let (schemas, index) = compile(schema)?;
    let mut objection = None;
    for value in candidates(reply).flat_map(serde_json::from_str::<Value>) {
        match schemas.validate(&value, index).map_err(|error| format!("{error:#}")) {
            Ok(()) => return Ok(value),
            Err(text) => _ = objection.get_or_insert(text),
        }
    }
    let text = objection.context("the reply is not JSON")?;
    bail!("{}", text.split_once('\n').map_or(&*text, |parts| parts.1))
}

/// Models put words, or a code fence, around what they were told to give alone.
fn candidates(reply: &str) -> impl Iterator<Item = &str> {
    let fenced =
        reply.split("```").skip(1).step_by(2).map(|block| block.trim_start_matches("json"));
    let spans = [('{', '}'), ('[', ']')]
        .map(|(open, close)| reply.get(reply.find(open)?..=reply.rfind(close)?));
    // A part of a value that does not fit must not pass for the whole.
    let parses = |text: &&str| serde_json::from_str::<Value>(text).is_ok();
    let outermost = spans.into_iter().flatten().filter(parses).max_by_key(|text| text.len());
    [reply].into_iter().chain(Vec::from_iter(fenced).into_iter().rev()).chain(outermost)
}

fn compile(schema: &Value) -> Result<(Schemas, SchemaIndex)> {
    let (mut schemas, mut compiler) = (Schemas::new(), Compiler::new());
    // The usual loader would let a `$ref` read any file.
    compiler.use_loader(Box::new(SchemeUrlLoader::new()));
    let invalid = |error: CompileError| {
        let cause = one_line(&format!("{error:#}").replace(NAME, "it"), 400);
        anyhow!("`output_schema` is not a valid JSON Schema that stands alone: {cause}")
    };
    compiler.add_resource(NAME, schema.clone()).map_err(invalid)?;
    let index = compiler.compile(NAME, &mut schemas).map_err(invalid)?;
    Ok((schemas, index))
}
