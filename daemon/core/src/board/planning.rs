//! A model's plan for a card in triage: asking for one, and carrying it out whole or not at all.

use hermes_proto::budget::Budget;
use hermes_proto::error::Error;
use hermes_proto::ids::{CardId, SessionId};
use hermes_proto::kanban::{CardEventKind, CardSubscription, NewCard, WorkspaceKind};
use hermes_proto::methods::{CreateCards, EditCard, PlanCard, Planned};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::budgets::Share;
use super::{CardRecord, Kanban, Principal, filled, wrong_state};

const AFTER_PARTS: &str = "This card was split into the cards that it comes after. Check that their \
results together do what it asks, and do only what is left.";

/// A request for a plan that has no answer yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Planning {
    /// Tells it from the card's other requests.
    pub number: u64,
    pub split: bool,
    pub profile: String,
    pub author: String,
    /// The card's title and body, as the model is given them.
    pub goal: String,
    /// The most that it may spend.
    pub grant: Budget,
    pub session_id: Option<SessionId>,
}

/// One piece of work in a model's plan.
#[derive(Deserialize)]
pub struct PlannedWork {
    title: String,
    body: String,
    assignee: Option<String>,
    after: Option<Vec<usize>>,
}

impl CardRecord {
    /// In a scratch folder, a part does not have the files that the check is about.
    pub(super) fn check_of_parts(&self) -> Option<String> {
        self.view.check.clone().filter(|_| self.view.workspace_kind != WorkspaceKind::Scratch)
    }
}

impl Kanban {
    /// A request for what is being planned already joins the first.
    pub fn request_plan(&mut self, params: &PlanCard, profile: &str) -> Result<CardId, Error> {
        let id = &self.find(params.board.as_deref(), &params.task_id)?;
        self.check_in_triage(id)?;
        self.check_profile("planner", profile)?;
        let split = params.split == Some(true);
        match self[id].planning.as_ref().map(|open| open.split) {
            Some(open) if open == split => {}
            Some(_) => return Err(wrong_state(format!("a model is at work on {id} already"))),
            None => {
                let planning = Planning {
                    number: self.header.last_event,
                    split,
                    profile: profile.into(),
                    author: filled(&params.author).unwrap_or_else(|| profile.into()),
                    goal: self[id].goal(),
                    grant: self.grant_for_plan(id)?,
                    session_id: None,
                };
                self.edit(id).planning = Some(Box::new(planning));
                self.emit(id, CardEventKind::PLANNING, json!({"split": split, "profile": profile}));
            }
        }
        self.set_going(id);
        Ok(id.clone())
    }

    fn grant_for_plan(&self, id: &CardId) -> Result<Budget, Error> {
        match self.share_of_budget(id) {
            Share::Granted(grant) => Ok(grant),
            Share::Later => Err(wrong_state(format!(
                "other runs may spend what is left of the budget of {id}; try again after them"
            ))),
            Share::Spent(payer) => Err(wrong_state(format!("the budget of {payer} is spent"))
                .with_hint(format!("kanban edit {payer} --budget LIMITS"), "raises it")),
        }
    }

    pub fn note_planner(&mut self, id: &CardId, session: &SessionId) {
        if self.cards.contains_key(id)
            && let Some(planning) = &mut self.edit(id).planning
        {
            planning.session_id = Some(session.clone());
        }
    }

    /// Rewrites the card, or splits it if the plan has several parts. After an error the caller
    /// rolls back.
    pub fn apply_plan(
        &mut self,
        id: &CardId,
        mut plan: Vec<PlannedWork>,
    ) -> Result<Planned, Error> {
        let id = &self.find(None, id)?;
        self.check_in_triage(id)?;
        let planning = self[id].planning.clone().filter(|it| it.goal == self[id].goal());
        let planning = planning.ok_or_else(|| wrong_state(format!("{id} was edited meanwhile")))?;
        if plan.iter().any(|work| work.body.trim().is_empty()) {
            return Err(Error::invalid("a body is empty"));
        }
        match plan.len() {
            1 => self.rewrite(id, &planning, plan.remove(0)),
            _ => self.split(id, &planning, plan),
        }
    }

    fn rewrite(&mut self, id: &CardId, by: &Planning, work: PlannedWork) -> Result<Planned, Error> {
        let before = self[id].view.clone();
        let chosen = filled(&work.assignee).unwrap_or_else(|| self.usual_assignee(id, by));
        let edit = EditCard {
            task_id: id.clone(),
            title: Some(work.title),
            body: Some(work.body),
            assignee: (by.split && before.assignee.is_none()).then_some(chosen),
            specified: Some(true),
            ..EditCard::default()
        };
        self.edit_card(&edit)?;
        // The model may have dropped something, so the person's own words stay on the card.
        let original = format!("Before it was specified, the card read:\n{}", by.goal);
        self.add_comment(&Principal::Person, id, original, &Some(by.author.clone()));
        Ok(Planned {
            ok: true,
            reason: if by.split { "single task (no fanout)" } else { "specified" }.into(),
            new_title: Some(self[id].view.title.clone()).filter(|title| *title != before.title),
            ..Planned::default()
        })
    }

    fn split(
        &mut self,
        id: &CardId,
        by: &Planning,
        plan: Vec<PlannedWork>,
    ) -> Result<Planned, Error> {
        let (original, usual) = (self[id].clone(), self.usual_assignee(id, by));
        let part = |work: PlannedWork| {
            let assignee = filled(&work.assignee).unwrap_or_else(|| usual.clone());
            // Another profile may lack the card's model, agent and skills.
            let same_profile = (assignee == usual).then_some(&original.view);
            NewCard {
                title: work.title,
                body: Some(work.body),
                assignee: Some(assignee),
                parents: Some(original.view.parents.clone()),
                after: work.after,
                priority: Some(original.view.priority),
                created_by: Some(by.author.clone()),
                check: original.check_of_parts(),
                branch_name: original.view.branch_name.clone(),
                model: same_profile.and_then(|card| card.model.clone()),
                provider: same_profile.and_then(|card| card.provider.clone()),
                agent: same_profile.and_then(|card| card.agent.clone()),
                skills: same_profile.map(|card| card.skills.clone()),
                max_retries: original.view.max_retries,
                max_runtime_seconds: original.view.max_runtime_seconds,
                max_iterations: original.max_iterations,
                setup: original.setup.clone(),
                toolsets: original.toolsets.clone(),
                ..NewCard::default()
            }
        };
        let (tasks, decomposes) = (plan.into_iter().map(part).collect(), Some(id.clone()));
        let mut params = CreateCards { tasks, decomposes, ..CreateCards::default() };
        let origin = self.origin(&Principal::Person, &params)?;
        params.tasks.iter_mut().try_for_each(|task| origin.place(&Principal::Person, task))?;
        let parts = self.create(&Principal::Person, &origin, &params)?;
        let files = original.attachments.iter().map(|it| format!("\n{}", it.stored_path.display()));
        let files = String::from_iter(files);
        for part in &parts {
            let own = |chat| CardSubscription { task_id: part.clone(), ..chat };
            let card = self.edit(part);
            card.chats = original.chats.iter().cloned().map(own).collect();
            card.view.held = original.view.held;
            card.comments.clone_from(&original.comments);
            if !files.is_empty() {
                let text = format!("Attached to {id}, which this card is a part of:{files}");
                self.add_comment(&Principal::Person, part, text, &Some(by.author.clone()));
            }
        }
        self.edit(id).view.assignee.get_or_insert(usual);
        self.add_comment(&Principal::Person, id, AFTER_PARTS.into(), &Some(by.author.clone()));
        Ok(Planned {
            ok: true,
            reason: format!("decomposed into {} children", parts.len()),
            fanout: true,
            child_ids: Some(parts),
            ..Planned::default()
        })
    }

    fn usual_assignee(&self, id: &CardId, by: &Planning) -> String {
        let own = self[id].view.assignee.clone();
        own.or_else(|| filled(&self.settings.default_assignee)).unwrap_or(by.profile.clone())
    }

    /// Charges the card, whether or not the plan was of use.
    pub fn end_planning(&mut self, id: &CardId, answer: Planned) {
        if self.cards.get(id).is_none_or(|card| card.planning.is_none()) {
            return;
        }
        if !answer.ok {
            self.emit(id, CardEventKind::PLANNING_FAILED, json!({"reason": answer.reason}));
        }
        let card = self.edit(id);
        card.view.tokens += answer.tokens;
        card.planning = None;
        card.plan_answer = Some(Box::new(Planned { task_id: id.clone(), ..answer }));
    }
}
