//! What named agents add to a prompt, and the model that a definition prefers.

use anyhow::Result;
use hermes_core::records::AgentSpec;
use hermes_core::step::StepReport;
use hermes_core::tool::DELEGATE_TASK;
use hermes_home::project::{Cause, NamedAgent, Project};
use hermes_model::{Endpoint, Failure};
use hermes_proto::hint::HERMES;
use hermes_proto::text::one_line;

use super::prompt::PromptInputs;
use super::{Runner, SessionContext};

const MAX_INDEX_BYTES: usize = 10_000;
/// The more agents there are, the less is said of each.
const DESCRIPTION_LENGTHS: [usize; 4] = [600, 200, 60, 0];
const MAX_FAULTS_NAMED: usize = 5;

/// What a project and a profile's `agents` folder add to a new epoch.
#[derive(Default)]
pub struct Additions {
    /// The last sections of the system prompt.
    pub sections: Vec<String>,
    pub offers_agents: bool,
    /// A warning about the definitions that are broken.
    pub faults: Option<String>,
}

/// It blocks. `looks_for_faults` has the project's other definitions read too.
pub fn additions(inputs: &PromptInputs, spec: &AgentSpec, looks_for_faults: bool) -> Additions {
    let role = spec.agent.as_ref().zip(spec.instructions.as_ref());
    let role = role.map(|(name, text)| format!("# Your role: {name}\n{text}"));
    let delegates = inputs.rights.contains(DELEGATE_TASK);
    if !delegates && !looks_for_faults {
        return Additions { sections: Vec::from_iter(role), ..Additions::default() };
    }
    let project = Project::of(inputs.home, inputs.config, inputs.workspace);
    let mut agents = project.agents().agents;
    agents.retain(|agent| agent.offered && delegates);
    let index = (!agents.is_empty()).then(|| index(&agents));
    Additions {
        offers_agents: index.is_some(),
        sections: index.into_iter().chain(role).collect(),
        faults: looks_for_faults.then(|| faults(&project)).flatten(),
    }
}

fn index(agents: &[NamedAgent]) -> String {
    let list = |length: usize| -> String {
        let line = |NamedAgent { name, description, .. }: &NamedAgent| match length {
            0 => format!("\n- {name}"),
            _ => format!("\n- {name}: {}", one_line(description, length)),
        };
        agents.iter().map(line).collect()
    };
    let fitting = DESCRIPTION_LENGTHS.into_iter().map(list).find(|it| it.len() <= MAX_INDEX_BYTES);
    let list =
        fitting.unwrap_or_else(|| hermes_proto::text::ends(&list(0), MAX_INDEX_BYTES, "more"));
    format!(
        "# Named agents\nWhen one fits a task, give its name as `agent` to delegate_task.{list}"
    )
}

fn faults(project: &Project) -> Option<String> {
    project.read_own_definitions();
    let mut broken = project.passed_over();
    broken.retain(|entry| entry.cause == Cause::Broken);
    let named = broken.iter().take(MAX_FAULTS_NAMED).map(|entry| {
        format!("{} ({})", project.relative(&entry.file).display(), one_line(&entry.reason, 200))
    });
    let named = Vec::from_iter(named).join(", ");
    let more = broken.len().checked_sub(MAX_FAULTS_NAMED).filter(|more| *more > 0);
    let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
    (!broken.is_empty())
        .then(|| format!("not loaded: {named}{more}; `{HERMES} context` has the details"))
}

impl Runner {
    pub(super) fn child_endpoint(&self, context: &SessionContext) -> Result<Endpoint> {
        let spec = &self.init.spec;
        let model = self.preferred_model().or(spec.chosen_model.as_deref());
        Endpoint::for_child_at_effort(
            &context.routing,
            &self.init.choice(),
            model,
            spec.effort.as_ref(),
        )
    }

    /// An agent that has replied on another model stays on that.
    fn preferred_model(&self) -> Option<&str> {
        let model =
            self.init.spec.preferred_model.as_deref().filter(|_| !self.lacks_preferred_model)?;
        let has_left = self.history.epoch.as_ref().is_some_and(|epoch| epoch.model != model);
        Some(model).filter(|_| !has_left)
    }

    /// A definition is often written for another provider, so its model gives way to the usual one.
    pub(super) fn drop_preferred_model(
        &mut self,
        context: &SessionContext,
        endpoint: &Endpoint,
        failure: &Failure,
    ) -> Option<StepReport> {
        let model = self.preferred_model().filter(|model| *model == endpoint.model())?;
        if !failure.may_lack_model() || self.init.context_tokens > 0 || self.last_request.is_some()
        {
            return None;
        }
        let cause = context.masker.mask(&failure.to_string()).into_owned();
        let error =
            format!("its definition asks for {model}, but {cause}; going on with the usual model");
        self.link.host("").warn(error.clone());
        (self.lacks_preferred_model, self.endpoint, self.route) = (true, None, None);
        Some(StepReport::Retrying { attempt: 1, wait_seconds: 0.0, error })
    }
}
