//! A task's `output_schema`, and the JSON that a reply holds for it.

use anyhow::{Context, Result, anyhow, ensure};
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

/// The JSON in `reply`, if it fits.
pub fn fit(schema: &Value, reply: &str) -> Result<Value> {
    let (schemas, index) = compile(schema)?;
    let value = json_in(reply)?;
    schemas.validate(&value, index).map_err(|error| {
        let text = format!("{error:#}");
        anyhow!("{}", text.split_once('\n').map_or(&*text, |parts| parts.1))
    })?;
    Ok(value)
}

/// Models put words, or a code fence, around what they were told to give alone.
pub fn json_in(reply: &str) -> Result<Value> {
    let whole = serde_json::from_str(reply);
    let fenced =
        reply.split("```").skip(1).step_by(2).map(|block| block.trim_start_matches("json"));
    let between = |open, close| reply.get(reply.find(open)?..=reply.rfind(close)?);
    let mut parts =
        Vec::from_iter(fenced).into_iter().rev().chain(between('{', '}')).chain(between('[', ']'));
    let found =
        whole.or_else(|error| parts.find_map(|part| serde_json::from_str(part).ok()).ok_or(error));
    found.context("the reply is not JSON")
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
