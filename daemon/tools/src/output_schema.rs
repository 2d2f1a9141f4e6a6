//! A task's `output_schema`, and the JSON that a reply holds for it. A small schema can take a
//! validator hours or overflow its stack, so all of that is done in a process of its own.

use anyhow::{Context, Result, anyhow, bail, ensure};
use boon::{CompileError, Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use hermes_proto::subagent::Task;
use hermes_proto::text::{one_line, tail};
use hermes_sys::isolated;
use serde_json::Value;

pub const CHECK_TASK: &str = "check-schemas";
pub const FIT_TASK: &str = "fit-schema";

const MAX_BYTES: usize = 64 << 10;
/// JSON is read up to 128 levels deep, and the journal and the socket put some around a value.
const MAX_DEPTH: usize = 100;
const MAX_ERROR_BYTES: usize = 8000;
const CPU_SECONDS: u64 = 3;
/// Schemas are checked in batches, so that thousands of ordinary ones do not exceed the CPU limit
/// together.
const SCHEMAS_AT_ONCE: usize = 100;
const NAME: &str = "task:///output_schema";
const TOO_COSTLY: &str = "takes too much time or memory to check";

/// Refuses tasks whose schemas cannot be used.
pub async fn check(tasks: &[Task]) -> Result<()> {
    let mut schemas = Vec::new();
    for (index, task) in tasks.iter().enumerate() {
        let Some(schema) = &task.output_schema else { continue };
        check_size(schema).with_context(|| format!("task {index}"))?;
        schemas.push((index, schema));
    }
    // The tasks of one spawn usually share their schema.
    schemas.dedup_by_key(|(_, schema)| *schema);
    for batch in schemas.chunks(SCHEMAS_AT_ONCE) {
        if let Err((index, error)) = compile_apart(batch).await? {
            bail!("task {index}: {error}");
        }
    }
    Ok(())
}

/// Refuses a prompt's schema if it cannot be used.
pub async fn check_one(schema: &Value) -> Result<()> {
    check_size(schema)?;
    compile_apart(&[(0, schema)]).await?.map_err(|(_, error)| anyhow!(error))
}

/// Gives the index of the first schema that is not valid, and why.
async fn compile_apart(batch: &[(usize, &Value)]) -> Result<Result<(), (usize, String)>> {
    let checked = isolated::run(CHECK_TASK, &batch).await?;
    checked.with_context(|| format!("an `output_schema` {TOO_COSTLY}"))
}

/// The first JSON in `reply` that fits, as text; or why there is none.
pub async fn fit(schema: Value, reply: String) -> Result<String, String> {
    let fitted = isolated::run(FIT_TASK, &(schema, reply)).await;
    fitted
        .map_err(|error| format!("{error:#}"))?
        .unwrap_or_else(|| Err(format!("it {TOO_COSTLY} against this schema; nest it less deeply")))
}

pub fn serve_check() -> Result<()> {
    isolated::serve(CPU_SECONDS, |schemas: Vec<(usize, Value)>| {
        Ok(schemas.iter().try_for_each(|(index, schema)| {
            compile(schema).map(drop).map_err(|error| (*index, format!("{error:#}")))
        }))
    })
}

pub fn serve_fit() -> Result<()> {
    isolated::serve(CPU_SECONDS, |(schema, reply): (Value, String)| {
        let describe = |error| tail(&format!("{error:#}"), MAX_ERROR_BYTES).to_owned();
        Ok(first_fit(&schema, &reply).map(|value| value.to_string()).map_err(describe))
    })
}

fn check_size(schema: &Value) -> Result<()> {
    ensure!(
        schema.is_object(),
        "`output_schema` must be a JSON Schema, such as {{\"type\": \"object\"}}"
    );
    ensure!(schema.to_string().len() <= MAX_BYTES, "`output_schema` is over the limit of 64 KiB");
    ensure!(depth(schema) <= MAX_DEPTH, "`output_schema` is over {MAX_DEPTH} levels deep");
    Ok(())
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn first_fit(schema: &Value, reply: &str) -> Result<Value> {
    let (schemas, index) = compile(schema)?;
    let mut first_error = None;
    for value in candidates(reply).flat_map(serde_json::from_str::<Value>) {
        ensure!(depth(&value) <= MAX_DEPTH, "the JSON is over {MAX_DEPTH} levels deep");
        match schemas.validate(&value, index).map_err(|error| format!("{error:#}")) {
            Ok(()) => return Ok(value),
            Err(text) => _ = first_error.get_or_insert(text),
        }
    }
    let text = first_error.context("the reply is not JSON")?;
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
