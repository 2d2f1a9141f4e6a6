//! What a hook's exit code and output mean.

use anyhow::Result;
use hermes_home::hooks::Hook;
use hermes_home::secrets::Masker;
use hermes_proto::hooks::HookEvent;
use hermes_proto::text::{ends, one_line};
use serde_json::Value;

use super::load_errors::load_error;
use super::process::HookExit;

/// Of a longer reason or context, the model gets the start and the end.
const MAX_TEXT_BYTES: usize = 10_000;
const BLOCKS: i32 = 2;
/// From this code on, the shell could not start the program, or a signal ended it.
const NOT_STARTED: i32 = 126;

/// What a hook decided.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Verdict {
    #[default]
    Proceed,
    /// The call needs no approval.
    Allow,
    Ask(String),
    Block(String),
    /// The agent's run must end.
    Halt(String),
    /// It gave no answer, for this cause.
    Failed(String),
}

/// All that one run of a hook said. Its texts are masked.
#[derive(Default)]
pub struct Answer {
    pub verdict: Verdict,
    /// For the model.
    pub context: Option<String>,
    /// Fields that replace those of the call's input.
    pub updated_input: Option<Value>,
    /// For the person.
    message: Option<String>,
    /// The hook's name in messages.
    pub name: String,
    pub exit: Option<HookExit>,
}

impl Answer {
    pub fn read(hook: &Hook, ran: Result<HookExit>, masker: &Masker) -> Self {
        let clean = |text: &str| ends(masker.mask(text).trim(), MAX_TEXT_BYTES, "shortened");
        let mut answer = match ran {
            Ok(exit) => Self::of_exit(hook.event, exit, &clean),
            Err(error) => Self::from(Verdict::Failed(clean(&format!("{error:#}")))),
        };
        answer.name =
            format!("the {} hook `{}`", hook.event.name(), one_line(&clean(&hook.command), 80));
        let has_crashed = answer.exit.as_ref().is_some_and(|exit| exit.code != 0);
        match &answer.verdict {
            Verdict::Failed(cause) if hook.fail_closed && hook.event.is_guard() => {
                answer.verdict = Verdict::Block(format!("{} failed: {cause}", answer.name));
            }
            Verdict::Proceed if hook.fail_closed && hook.event.is_guard() && has_crashed => {
                answer.verdict = Verdict::Block(format!("{} exited with an error", answer.name));
            }
            _ => {}
        }
        answer
    }

    fn of_exit(event: HookEvent, exit: HookExit, clean: &dyn Fn(&str) -> String) -> Self {
        let (stdout, stderr) =
            (exit.stdout.trim_start_matches('\u{feff}').trim(), clean(&exit.stderr));
        // A line of logging in front of a guard's refusal must not void it.
        let last_line = stdout.lines().next_back().filter(|_| event.is_guard());
        let object = |text: &str| serde_json::from_str(text).ok().filter(Value::is_object);
        let fields = object(stdout).or_else(|| object(last_line?));
        let mut answer =
            fields.as_ref().map(|it| Self::of_json(event, it, clean)).unwrap_or_default();
        let has_refused = matches!(answer.verdict, Verdict::Block(_) | Verdict::Halt(_));
        let unloaded = load_error(&stderr).filter(|_| event.is_guard());
        let (is_unloaded, said) =
            (unloaded.is_some(), ends(unloaded.unwrap_or(&stderr), 800, "shortened"));
        let said = if said.is_empty() { said } else { format!(": {said}") };
        let crash = format!("it exited with {}{said}", exit.code);
        match exit.code {
            0 if fields.is_some() => {}
            0 if event.is_guard() && stdout.starts_with('{') => {
                answer.verdict = Verdict::Failed("its answer is not valid JSON".into());
            }
            0 if takes_plain_context(event) && !stdout.is_empty() => {
                answer.context = Some(clean(stdout));
            }
            0 => {}
            BLOCKS if event.is_shared() || event.is_guard() => {
                if !has_refused || !stderr.is_empty() {
                    let reason = if stderr.is_empty() { NO_REASON.into() } else { stderr };
                    answer = Verdict::Block(reason).into();
                }
            }
            _ if has_refused => {}
            NOT_STARTED.. => answer = Verdict::Failed(crash).into(),
            _ if is_unloaded && fields.is_none() => answer = Verdict::Failed(crash).into(),
            _ if event.is_shared() => {
                answer = Self { message: Some(format!("failed: {crash}")), ..Self::default() };
            }
            // The Python program ignores the code, and `grep -q … && echo …` exits 1 to let a call pass.
            _ if fields.is_some() || (exit.code == 1 && stderr.is_empty()) => {}
            _ => answer.verdict = Verdict::Failed(crash),
        }
        Self { exit: Some(exit), ..answer }
    }

    fn of_json(event: HookEvent, fields: &Value, clean: &dyn Fn(&str) -> String) -> Self {
        let own = &fields["hookSpecificOutput"];
        let first = |values: &[&Value]| {
            values.iter().filter_map(|it| it.as_str()).map(clean).find(|it| !it.is_empty())
        };
        let reason = first(&[
            &own["permissionDecisionReason"],
            &own["decision"]["message"],
            &fields["reason"],
            &fields["message"],
        ]);
        let words = [
            &own["permissionDecision"],
            &own["decision"]["behavior"],
            &fields["decision"],
            &fields["action"],
        ];
        let words = words.map(|it| it.as_str().unwrap_or_default().trim().to_lowercase());
        let says = |wanted: &[&str]| words.iter().any(|word| wanted.contains(&word.as_str()));
        let or_none = |reason: Option<String>| reason.unwrap_or_else(|| NO_REASON.into());
        let verdict = if event == HookEvent::PreVerify {
            reason.filter(|_| says(&["continue", "block"])).map_or(Verdict::Proceed, Verdict::Block)
        } else if !event.is_shared() && !event.is_guard() {
            Verdict::Proceed
        } else if fields["continue"] == false || own["decision"]["interrupt"] == true {
            Verdict::Halt(or_none(first(&[&fields["stopReason"]]).or(reason)))
        } else if says(&["deny", "block"]) {
            Verdict::Block(or_none(reason))
        } else if says(&["ask", "defer"]) && event.is_guard() {
            Verdict::Ask(or_none(reason))
        } else if says(&["allow", "approve"]) && event.is_guard() && event.is_shared() {
            Verdict::Allow
        } else {
            Verdict::Proceed
        };
        let updates = [&own["updatedInput"], &own["decision"]["updatedInput"]];
        Self {
            verdict,
            context: first(&[&own["additionalContext"], &fields["context"]]),
            updated_input: updates.into_iter().find(|it| it.is_object()).cloned(),
            message: first(&[&fields["systemMessage"]]).map(|it| format!("says: {it}")),
            ..Self::default()
        }
    }

    /// What the person is told, beside what the verdict itself shows.
    pub fn warnings(&self, hook: &Hook) -> Vec<String> {
        let unheeded = match &self.verdict {
            Verdict::Failed(cause) => Some(format!("failed: {cause}")),
            Verdict::Block(reason) if !can_block(hook.event) => Some(format!("says: {reason}")),
            _ => None,
        };
        let texts = self.message.iter().chain(&unheeded);
        texts.map(|text| format!("{} {}", self.name, one_line(text, 1000))).collect()
    }
}

const NO_REASON: &str = "it gave no reason";

impl From<Verdict> for Answer {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, ..Self::default() }
    }
}

fn takes_plain_context(event: HookEvent) -> bool {
    matches!(
        event,
        HookEvent::SessionStart | HookEvent::UserPromptSubmit | HookEvent::SubagentStart
    )
}

pub fn can_block(event: HookEvent) -> bool {
    use HookEvent::{PreVerify, Stop, SubagentStop, UserPromptSubmit};
    event.is_about_a_call() || matches!(event, UserPromptSubmit | Stop | SubagentStop | PreVerify)
}
