//! Subagents as a tree, kept up to date from events.

use std::collections::{BTreeMap, HashMap};

use hermes_proto::event::{Body, Event};
use hermes_proto::ids::AgentId;
use hermes_proto::subagent::{Status, Subagent};
use hermes_proto::text::one_line;
use ratatui::style::Style;

use super::format;
use super::text::{self, ACCENT, BAD, DIM, GOOD, Line, PLAIN, WARN, span};

/// A set of subagents, linked by their parents' ids.
#[derive(Default)]
pub struct SubagentTree {
    /// The nodes are in the order in which they were spawned.
    nodes: Vec<Node>,
    index: HashMap<AgentId, usize>,
}

struct Node {
    subagent: Subagent,
    /// The time at which `running_seconds` was last brought up to date.
    as_of: f64,
}

/// One subagent's row in a drawing of the tree.
pub struct TreeRow<'a> {
    /// The lines that lead to it, such as `│  └─ `.
    pub branch: String,
    pub subagent: &'a Subagent,
    pub running_seconds: f64,
}

impl SubagentTree {
    pub fn extend(&mut self, subagents: impl IntoIterator<Item = Subagent>) {
        let now = hermes_proto::now();
        subagents.into_iter().for_each(|subagent| self.insert(subagent, now));
    }

    pub fn apply(&mut self, event: &Event) {
        if let Body::SubagentSpawned { subagent } | Body::SubagentResumed { subagent } = &event.body
        {
            return self.insert((**subagent).clone(), event.at);
        }
        let Some(&at) = self.index.get(subject(event)) else { return };
        let node = &mut self.nodes[at];
        node.subagent.running_seconds = node.running_seconds(event.at);
        node.as_of = node.as_of.max(event.at);
        let subagent = &mut node.subagent;
        subagent.tokens += event.body.spent().unwrap_or_default();
        match &event.body {
            Body::StatusChanged { status, pause } => {
                (subagent.status, subagent.pause) = (*status, pause.clone());
            }
            Body::AssistantMessage { .. } => {
                subagent.api_calls += 1;
                subagent.activity = None;
            }
            Body::ToolStarted { tool, .. } if tool == "delegate_task" => subagent.activity = None,
            Body::ToolStarted { tool, preview, .. } => {
                subagent.activity = Some(format!("{tool}: {preview}"));
                subagent.command = (tool == "terminal").then(|| preview.clone());
            }
            Body::ModelRetry { error, .. } => {
                subagent.activity = Some(format!("retrying: {error}"))
            }
            Body::ApprovalRequested { .. } => subagent.activity = Some("needs approval".into()),
            Body::ToolFinished { .. } | Body::ApprovalResolved { .. } => {
                (subagent.activity, subagent.command) = (None, None)
            }
            Body::SubagentEnded { entry } => {
                (subagent.status, subagent.tokens) = (entry.status, entry.tokens);
                (subagent.activity, subagent.command, subagent.pause) = (None, None, None);
                subagent.accepting_steer = false;
                subagent.result = Some((**entry).clone());
            }
            _ => {}
        }
    }

    pub fn get(&self, id: &AgentId) -> Option<&Subagent> {
        self.index.get(id).map(|&at| &self.nodes[at].subagent)
    }

    pub fn all(&self) -> impl Iterator<Item = &Subagent> {
        self.nodes.iter().map(|node| &node.subagent)
    }

    pub fn live(&self) -> impl Iterator<Item = &Subagent> {
        self.all().filter(|subagent| subagent.status.is_live())
    }

    /// The agent itself, then its parent, and so on up to its session's root.
    pub fn lineage<'a>(&'a self, id: &'a AgentId) -> impl Iterator<Item = &'a AgentId> {
        std::iter::successors(Some(id), |id| self.get(id).map(|subagent| &subagent.parent_id))
    }

    /// Lists the `shown` subagents depth first. One whose parent is not shown stands at the top
    /// level.
    pub fn rows(&self, shown: impl Fn(&Subagent) -> bool) -> Vec<TreeRow<'_>> {
        let shown: Vec<bool> = self.nodes.iter().map(|node| shown(&node.subagent)).collect();
        let mut children: BTreeMap<Option<usize>, Vec<usize>> = BTreeMap::new();
        for (at, node) in self.nodes.iter().enumerate().filter(|(at, _)| shown[*at]) {
            let parent = self.index.get(&node.subagent.parent_id).copied();
            children.entry(parent.filter(|&parent| shown[parent])).or_default().push(at);
        }
        let below = |parent, prefix: String| {
            let siblings = children.get(&parent).into_iter().flatten().rev().enumerate();
            siblings.map(move |(from_end, &at)| (at, prefix.clone(), from_end == 0))
        };
        let (mut rows, now) = (Vec::new(), hermes_proto::now());
        let mut pending: Vec<_> = below(None, String::new()).collect();
        while let Some((at, prefix, last)) = pending.pop() {
            let (connector, continuation) =
                if last { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            let node = &self.nodes[at];
            let (branch, running_seconds) =
                (format!("{prefix}{connector}"), node.running_seconds(now));
            rows.push(TreeRow { branch, subagent: &node.subagent, running_seconds });
            pending.extend(below(Some(at), prefix + continuation));
        }
        rows
    }

    /// Draws the live subagents that are `shown` in at most `height` rows. Queued ones are left out
    /// first.
    pub fn panel(
        &self,
        shown: impl Fn(&Subagent) -> bool,
        width: usize,
        height: usize,
    ) -> Vec<Line> {
        let total = self.live().filter(|subagent| shown(subagent)).count();
        let overflows = total > height;
        let rows = self.rows(|subagent| {
            let is_left_out = overflows && subagent.status == Status::Queued;
            subagent.status.is_live() && !is_left_out && shown(subagent)
        });
        let room = if overflows { height.saturating_sub(1) } else { height };
        let mut lines: Vec<_> = rows.iter().take(room).map(|row| row.line(width)).collect();
        if overflows && height > 0 {
            lines.push(text::line(format!("   … {} more", total - lines.len()), DIM));
        }
        lines
    }

    fn insert(&mut self, subagent: Subagent, as_of: f64) {
        let at = *self.index.entry(subagent.subagent_id.clone()).or_insert(self.nodes.len());
        match self.nodes.get_mut(at) {
            Some(node) => *node = Node { subagent, as_of },
            None => self.nodes.push(Node { subagent, as_of }),
        }
    }
}

impl Node {
    fn running_seconds(&self, now: f64) -> f64 {
        let running = self.subagent.status == Status::Running;
        self.subagent.running_seconds + if running { (now - self.as_of).max(0.0) } else { 0.0 }
    }
}

impl TreeRow<'_> {
    pub fn line(&self, width: usize) -> Line {
        let Subagent { subagent_id, goal, status, activity, pause, tokens, .. } = self.subagent;
        let (mark, style) = mark(*status);
        let activity_text = match (status, activity) {
            (Status::Running | Status::Waiting, Some(activity)) => one_line(activity, 200),
            (Status::Running, None) => "thinking".into(),
            (Status::Paused, _) if let Some(pause) = pause => {
                format!("paused: {}", one_line(&pause.reason, 200))
            }
            _ => status.to_string(),
        };
        // In a narrow window a prefix of the id leaves room for what it is doing.
        let id = hermes_proto::text::head(subagent_id.as_str(), if width < 70 { 7 } else { 20 });
        let mut line = Line::from(vec![span(&self.branch, DIM), span(mark, style)]);
        line.push_span(span(format!(" {id} "), DIM));
        let goal_width = width.saturating_sub(line.width()) * 2 / 5;
        line.extend(text::fit(text::line(one_line(goal, 200), PLAIN), goal_width));
        if width >= 70 && *status != Status::Queued {
            line.push_span(span(format!(" · {}", format::duration(self.running_seconds)), DIM));
            line.extend(tokens.cost().map(|cost| span(format!(" · {cost}"), DIM)));
        }
        line.push_span(span(format!(" · {activity_text}"), DIM));
        text::fit(line, width)
    }
}

/// The agent that an event is about.
pub fn subject(event: &Event) -> &AgentId {
    match &event.body {
        Body::SubagentSpawned { subagent } | Body::SubagentResumed { subagent } => {
            &subagent.subagent_id
        }
        Body::SubagentEnded { entry } => &entry.subagent_id,
        _ => &event.agent_id,
    }
}

/// The symbol and style of a status. The symbols can be told apart without colour.
pub fn mark(status: Status) -> (&'static str, Style) {
    match status {
        Status::Running => ("●", ACCENT),
        Status::Idle | Status::Queued | Status::Skipped => ("○", DIM),
        Status::Waiting => ("◐", WARN),
        Status::Paused => ("‖", WARN),
        Status::Completed => ("✓", GOOD),
        Status::Interrupted => ("■", WARN),
        _ => ("✗", BAD),
    }
}
