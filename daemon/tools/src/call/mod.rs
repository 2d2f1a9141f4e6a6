//! The one way to call a tool: check the agent's rights and the arguments, run it, and finish its result.

pub mod arguments;
pub mod contract;
pub mod recording;
pub mod result;

use anyhow::{Result, anyhow, bail, ensure};
use hermes_core::tool::Output;
use hermes_core::toolsets::Rights;
use hermes_proto::history::ToolCall;
use hermes_proto::text::one_line;
use hermes_proto::tool_rule::RuleTarget;

use crate::registry::granted;
use crate::{Arguments, Context, ToolOutcome, guard, mcp};

/// The error of a call that would change something, from an agent that may not.
#[derive(Debug)]
pub struct ReadOnly(pub String);

impl std::fmt::Display for ReadOnly {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} was not run: you are read-only, so describe the change instead", self.0)
    }
}

/// Carries out a call. Whatever goes wrong is in the result, masked and cut to size.
pub async fn run(cx: &Context<'_>, rights: &Rights, call: &ToolCall) -> ToolOutcome {
    let call = &*mcp::search::unwrapped(call);
    match cx.hooks {
        Some(hooks) => Box::pin(crate::hooks::around(cx, hooks, rights, call)).await,
        None => run_without_hooks(cx, rights, call).await,
    }
}

pub async fn run_without_hooks(cx: &Context<'_>, rights: &Rights, call: &ToolCall) -> ToolOutcome {
    match try_run(cx, rights, call).await.unwrap_or_else(failure) {
        ToolOutcome::Done(mut output) => {
            let notes = cx.backend.take_notes();
            output.backend_note = (!notes.is_empty()).then(|| notes.join(" "));
            result::finish(&mut output, cx.masker, result::limit(cx.config));
            ToolOutcome::Done(output)
        }
        ToolOutcome::Ask(mut question) => {
            question.command = cx.masker.mask(&question.command).into_owned();
            question.reason = cx.masker.mask(&question.reason).into_owned();
            ToolOutcome::Ask(question)
        }
        other @ (ToolOutcome::Delegate(_) | ToolOutcome::Paused(_)) => other,
    }
}

fn failure(error: anyhow::Error) -> ToolOutcome {
    Output { refused: error.is::<ReadOnly>(), ..Output::error(&error) }.into()
}

async fn try_run(cx: &Context<'_>, rights: &Rights, call: &ToolCall) -> Result<ToolOutcome> {
    if let Some(defect) = &call.defect {
        bail!("{defect}");
    }
    let Some(entry) = granted(rights, cx.config).find(|entry| entry.spec.name == call.name) else {
        let mut offers = mcp::offered(cx).await;
        if let Some(tool) = offers.iter().find(|tool| tool.spec.name == call.name) {
            ensure!(tool.read_only || !cx.read_only, ReadOnly(call.name.clone()));
            if let Some(question) = mcp::ask(cx, tool, &call.arguments) {
                return Ok(question);
            }
            return mcp::run(cx, tool, &call.arguments).await;
        }
        offers.retain(|tool| tool.read_only || !cx.read_only);
        if call.name == mcp::search::SEARCH && !offers.is_empty() {
            return Ok(mcp::search::run(&offers, &call.arguments)?.into());
        }
        let (names, specs) = (granted(rights, cx.config), mcp::search::specs(&offers));
        let names = names.map(|entry| &*entry.spec.name);
        let names: Vec<_> = names.chain(specs.iter().map(|spec| &*spec.name)).collect();
        let yours = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        let name = one_line(&call.name, 80);
        bail!("the tool `{name}` is not available to you; your tools: {yours}");
    };
    ensure!(entry.tool.allowed_when_read_only() || !cx.read_only, ReadOnly(call.name.clone()));
    let arguments = Arguments::read(&call.arguments, &entry.schema)
        .map_err(|error| anyhow!("{} was not run: {error}", call.name))?;
    let shown = || format!("{} {arguments}", call.name);
    if let Some(outcome) = guard::names(cx, RuleTarget::Tool, &[&call.name], shown) {
        return Ok(outcome);
    }
    match entry.tool.run(cx, arguments).await {
        Err(error) => Err(crate::files::near_names::offer(cx, error).await),
        outcome => outcome,
    }
}
