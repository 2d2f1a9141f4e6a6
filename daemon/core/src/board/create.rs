//! Making cards, one or a linked set at a time.

use std::collections::HashMap;
use std::path::PathBuf;

use hermes_proto::budget::Budget;
use hermes_proto::error::{Error, Kind};
use hermes_proto::ids::CardId;
use hermes_proto::kanban::*;
use hermes_proto::methods::CreateCards;
use hermes_proto::subagent::Task;
use serde_json::json;

use super::rights::forbidden;
use super::{CardRecord, Kanban, Principal, check_size, filled, wrong_state};
use crate::toolsets;

/// Without a budget, the workers of one card of a person's may make this many in all.
const MAX_MADE_BY_WORKERS: usize = 50;

/// Where new cards come from, and what they take from there.
#[derive(Clone, Default)]
pub struct CardOrigin {
    pub board: String,
    /// The card that they are split from, or whose worker makes them.
    pub card: Option<CardId>,
    /// The folder of those that need one and name none.
    pub folder: Option<PathBuf>,
    pub kind: WorkspaceKind,
    pub environment: Option<String>,
}

impl Kanban {
    pub fn origin(&self, by: &Principal, params: &CreateCards) -> Result<CardOrigin, Error> {
        let named = params.board.as_deref();
        let split = params.decomposes.as_ref().map(|id| self.find(named, id)).transpose()?;
        if split.is_some() {
            by.check_is_person("split a card")?;
        }
        let own = by.card().map(|id| self.find(named, id)).transpose()?;
        let card = split.or(own).map(|id| &self[&id]);
        let board = match card {
            Some(card) => card.view.board.clone(),
            None => self.board_named(named)?,
        };
        let about = self.board(&board);
        if about.archived {
            return Err(wrong_state(format!("the board `{board}` is archived")));
        }
        let in_project = card.filter(|card| card.view.workspace_kind != WorkspaceKind::Scratch);
        let cwd = params.cwd.clone().filter(|_| by.card().is_none());
        Ok(CardOrigin {
            board,
            card: card.map(|card| card.view.id.clone()),
            folder: in_project
                .and_then(|card| card.view.workspace_path.clone())
                .or(about.default_workdir)
                .or(cwd),
            kind: card.map(|card| card.view.workspace_kind).unwrap_or_default(),
            environment: card.and_then(|card| card.environment.clone()),
        })
    }

    /// Makes every card or none. The folder of each has been settled by [`CardOrigin::place`].
    pub fn create(
        &mut self,
        by: &Principal,
        origin: &CardOrigin,
        params: &CreateCards,
    ) -> Result<Vec<CardId>, Error> {
        let tasks = &params.tasks;
        self.board_named(Some(&origin.board))?;
        origin.card.as_ref().map(|id| self.find(None, id)).transpose()?;
        check_order(tasks)?;
        let of_board = self.cards.values().filter(|card| {
            card.view.board == origin.board && card.view.status != CardStatus::Archived
        });
        let mut by_key: HashMap<String, CardId> = of_board
            .filter_map(|card| Some((card.idempotency_key.clone()?, card.view.id.clone())))
            .collect();
        let (mut ids, mut new) = (Vec::new(), Vec::new());
        for (index, task) in tasks.iter().enumerate() {
            let key = filled(&task.idempotency_key);
            if let Some(id) = key.as_ref().and_then(|key| by_key.get(key)) {
                ids.push(id.clone());
                continue;
            }
            let card = self.new_card(by, origin, task).map_err(|error| match tasks.len() {
                1 => error,
                _ => Error { cause: format!("task {index}: {}", error.cause), ..error },
            })?;
            by_key.extend(key.map(|key| (key, card.view.id.clone())));
            ids.push(card.view.id.clone());
            new.push(index);
            self.insert(card);
        }
        let has_stand_ins = new.len() < tasks.len();
        for &index in &new {
            let id = &ids[index];
            for &earlier in tasks[index].after.iter().flatten() {
                // A card that stands for two tasks can close a cycle that the indexes do not show.
                if has_stand_ins {
                    self.check_no_cycle(&ids[earlier], id)?;
                }
                self.add_parent(&ids[earlier], id);
            }
        }
        for id in new.iter().map(|&index| &ids[index]) {
            if self[id].view.status == CardStatus::Todo {
                self.requeue(id);
            }
            let Card { assignee, status, parents, tenant, .. } = &self[id].view;
            let payload = json!({"assignee": assignee, "status": status, "parents": parents, "tenant": tenant});
            self.emit(id, CardEventKind::CREATED, payload);
        }
        if let Some(own) = by.card() {
            self.check_made_by_workers(own)?;
        } else if let Some(original) = &origin.card {
            self.wait_for_parts(original, &ids)?;
            self.edit(original).view.tokens += params.tokens.unwrap_or_default();
        }
        Ok(ids)
    }

    fn new_card(
        &self,
        by: &Principal,
        origin: &CardOrigin,
        task: &NewCard,
    ) -> Result<CardRecord, Error> {
        check_fields(task)?;
        let maker = origin.card.as_ref().map(|id| &self[id].view);
        let assignee = filled(&task.assignee).or_else(|| filled(&self.settings.default_assignee));
        if let Some(name) = &assignee {
            by.check_may_assign(name).and_then(|()| self.check_profile("assignee", name))?;
        }
        let reviewer = filled(&task.reviewer);
        reviewer.iter().try_for_each(|name| self.check_reviewer(by, name))?;
        if task.check.is_some() || task.setup.is_some() || task.model.is_some() {
            by.check_is_person("give a card a check, a setup or a model")?;
        }
        if task.branch_name.is_some() && by.card().is_some() {
            by.check_is_person("choose a card's branch")?;
        }
        let check_source = self.check_source(by, task)?;
        let mut parents = Vec::new();
        for parent in task.parents.iter().flatten() {
            let parent = self.find(Some(&origin.board), parent)?;
            parents.extend((!parents.contains(&parent)).then_some(parent));
        }
        let status = match task.initial_status.unwrap_or_default() {
            status @ (CardStatus::Triage | CardStatus::Blocked | CardStatus::Scheduled) => status,
            status if status.is_open() => CardStatus::Todo,
            status => return Err(Error::invalid(format!("a new card cannot be {status}"))),
        };
        // A worker must not escape its own review by handing the work to a card that has none.
        let inherited_reviewer = maker.and_then(|maker| maker.reviewer.clone());
        let reviewer = match by {
            Principal::Person => reviewer.or(inherited_reviewer),
            Principal::Agent(_) => inherited_reviewer.or(reviewer),
        };
        let id = std::iter::repeat_with(CardId::random).find(|id| !self.cards.contains_key(id));
        let view = Card {
            id: id.unwrap_or_default(),
            title: task.title.trim().to_owned(),
            body: filled(&task.body),
            assignee,
            status,
            priority: task.priority.unwrap_or_default(),
            tenant: filled(&task.tenant).or_else(|| maker?.tenant.clone()),
            workspace_kind: task.workspace_kind.unwrap_or_default(),
            workspace_path: task.workspace_path.clone(),
            branch_name: filled(&task.branch_name).or_else(|| {
                let in_worktree = task.workspace_kind == Some(WorkspaceKind::Worktree);
                check_source.filter(|_| in_worktree)?.view.branch_name.clone()
            }),
            project_id: filled(&task.project_id),
            created_by: Some(by.name(&task.created_by)),
            created_at: self.now,
            skills: task.skills.clone().unwrap_or_default(),
            max_retries: task.max_retries,
            session_id: by.agent().map(|agent| agent.session.to_string()),
            board: origin.board.clone(),
            parents,
            reviewer,
            check: filled(&task.check).or_else(|| check_source?.view.check.clone()),
            budget: task.budget.and_then(|budget| budget.in_force().if_any()),
            agent: filled(&task.agent),
            model: filled(&task.model),
            provider: filled(&task.provider),
            max_runtime_seconds: task.max_runtime_seconds,
            made_by: origin.card.clone(),
            held: by.agent().is_some_and(|agent| agent.budgeted && agent.card.is_none()),
            ..Card::default()
        };
        Ok(CardRecord {
            view,
            idempotency_key: filled(&task.idempotency_key),
            setup: filled(&task.setup).or_else(|| check_source?.setup.clone()),
            toolsets: task.toolsets.clone().filter(|toolsets| !toolsets.is_empty()),
            max_iterations: task.max_iterations,
            environment: origin.environment.clone(),
            ..CardRecord::default()
        })
    }

    /// The worker's own card, if the new one can change a project and so takes its check, setup
    /// and branch.
    fn check_source(&self, by: &Principal, task: &NewCard) -> Result<Option<&CardRecord>, Error> {
        let in_project = task.workspace_kind.unwrap_or_default() != WorkspaceKind::Scratch;
        let Some(own) = by.card().filter(|_| in_project).map(|id| &self[id]) else {
            return Ok(None);
        };
        // In another folder, the check would test other files.
        if own.view.check.is_some()
            && own.view.workspace_kind != WorkspaceKind::Scratch
            && own.view.workspace_path != task.workspace_path
        {
            let cause = "a card of yours takes your check, so it must work in your card's folder; \
                         leave out `workspace_path`";
            return Err(forbidden(cause.into()));
        }
        Ok(Some(own))
    }

    fn check_made_by_workers(&self, own: &CardId) -> Result<(), Error> {
        let accounts = self.accounts(own);
        let is_bounded = |budget: Budget| budget.tokens.is_some() || budget.seconds.is_some();
        let has_price = |card: &CardRecord| card.view.tokens.usd.is_some_and(|usd| usd > 0.0);
        // Dollars do not bound the work of a model that costs nothing.
        let first = accounts[accounts.len() - 1];
        if first.view.budget.is_some_and(|budget| is_bounded(budget) || has_price(first)) {
            return Ok(());
        }
        let made = self.families().of(first).filter(|card| card.view.session_id.is_some()).count();
        if made > MAX_MADE_BY_WORKERS {
            return Err(forbidden(format!(
                "nothing was made: without a budget in tokens, {} may lead to {MAX_MADE_BY_WORKERS} \
                 further cards; do the rest yourself, or say in your report what is left",
                first.view.id
            )));
        }
        Ok(())
    }

    fn wait_for_parts(&mut self, original: &CardId, parts: &[CardId]) -> Result<(), Error> {
        self.check_in_triage(original)?;
        for part in parts {
            self.check_no_cycle(part, original)?;
            self.add_parent(part, original);
        }
        self.requeue(original);
        self.emit(original, CardEventKind::DECOMPOSED, json!({"child_ids": parts}));
        Ok(())
    }
}

impl CardOrigin {
    /// Gives a task the kind of workspace and the folder that it leaves open. An agent cannot
    /// choose a folder outside its own.
    pub fn place(&self, by: &Principal, task: &mut NewCard) -> Result<(), Error> {
        let unnamed = match (&task.workspace_path, self.kind) {
            (Some(_), WorkspaceKind::Scratch) => WorkspaceKind::Dir,
            (_, kind) => kind,
        };
        let kind = *task.workspace_kind.get_or_insert(unnamed);
        if kind == WorkspaceKind::Scratch {
            return task.workspace_path.as_ref().map_or(Ok(()), |_| {
                Err(Error::invalid("the board chooses a scratch folder; use `dir` for your own"))
            });
        }
        let path = task.workspace_path.take().or_else(|| self.folder.clone());
        let path =
            path.ok_or_else(|| Error::invalid(format!("a `{kind}` workspace needs a path")))?;
        if by.agent().is_some() {
            let climbs = path.components().any(|part| part == std::path::Component::ParentDir);
            if climbs || !self.folder.as_ref().is_some_and(|own| path.starts_with(own)) {
                return Err(forbidden("a card of yours must work within your own project".into()));
            }
            if self.kind == WorkspaceKind::Worktree && kind == WorkspaceKind::Dir {
                let cause = "you work in a worktree, so a card of yours cannot work in place";
                return Err(forbidden(cause.into()));
            }
        }
        task.workspace_path = Some(path);
        Ok(())
    }
}

fn check_order(tasks: &[NewCard]) -> Result<(), Error> {
    if tasks.is_empty() {
        return Err(Error::invalid("there is nothing to make; give at least one card"));
    }
    if tasks.len() > MAX_CARDS {
        let cause = format!("{} cards is more than the {MAX_CARDS} of one request", tasks.len());
        return Err(Error::new(Kind::TooLarge, cause));
    }
    let order = tasks.iter().map(|task| Task { after: task.after.clone(), ..Task::default() });
    crate::tree::check_order(&Vec::from_iter(order)).map_err(|it| Error::invalid(it.to_string()))
}

pub(super) fn check_title(title: &str) -> Result<(), Error> {
    if title.trim().is_empty() {
        return Err(Error::invalid("the title is empty; say what should be done"));
    }
    if title.len() > MAX_TITLE_BYTES {
        let cause = format!("the title is over {MAX_TITLE_BYTES} bytes; put the rest in the body");
        return Err(Error::new(Kind::TooLarge, cause));
    }
    Ok(())
}

fn check_fields(task: &NewCard) -> Result<(), Error> {
    let invalid = |error: anyhow::Error| Error::invalid(error.to_string());
    check_title(&task.title)?;
    for (what, text) in [("body", &task.body), ("check", &task.check), ("setup", &task.setup)] {
        check_size(what, text.as_deref(), MAX_TEXT_BYTES)?;
    }
    for (what, text) in [("tenant", &task.tenant), ("idempotency key", &task.idempotency_key)] {
        check_size(what, text.as_deref(), MAX_TITLE_BYTES)?;
    }
    task.budget.unwrap_or_default().check().map_err(invalid)?;
    task.toolsets.as_deref().map(toolsets::expand).transpose().map_err(invalid)?;
    let counts = [
        ("max_retries", task.max_retries.map(u64::from)),
        ("max_iterations", task.max_iterations.map(u64::from)),
        ("max_runtime_seconds", task.max_runtime_seconds),
    ];
    let is_wrong = |count: u64| !(1..=1_000_000_000).contains(&count);
    if let Some((name, _)) = counts.iter().find(|(_, count)| count.is_some_and(is_wrong)) {
        return Err(Error::invalid(format!("`{name}` must be from 1 to 1000000000")));
    }
    if task.branch_name.is_some() && task.workspace_kind != Some(WorkspaceKind::Worktree) {
        return Err(Error::invalid("only a card in a worktree has a branch"));
    }
    Ok(())
}
