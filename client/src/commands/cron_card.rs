//! The options of `hermes cron create` and `edit` that make a job add cards to a board.

use hermes_proto::budget::Budget;
use hermes_proto::kanban::WorkspaceKind;
use hermes_proto::methods::JobCard;

#[derive(clap::Args)]
pub struct CardArgs {
    /// Each run adds a card to the board, with the job's name as title and its prompt as body
    #[arg(long, help_heading = "Cards", conflicts_with = "no_agent")]
    card: bool,
    /// The profile that does each card [default: this one]
    #[arg(long, help_heading = "Cards", requires = "card", value_name = "PROFILE")]
    assignee: Option<String>,
    /// `worktree` or `dir`, both of --workdir, or `scratch`
    #[arg(long, help_heading = "Cards", requires = "card", value_name = "KIND")]
    workspace: Option<WorkspaceKind>,
    /// A command that must succeed before a card is done, and again when it lands
    #[arg(long, help_heading = "Cards", requires = "card", value_name = "COMMAND")]
    check: Option<String>,
    /// The profile that reviews each card, or `person` for you
    #[arg(long, help_heading = "Cards", requires = "card", value_name = "PROFILE")]
    reviewer: Option<String>,
    /// The most that each card may spend [default: budget.cron_run]
    #[arg(long, help_heading = "Cards", requires = "card", value_name = "LIMITS")]
    budget: Option<Budget>,
    /// The highest starts first [default: 0]
    #[arg(
        long,
        help_heading = "Cards",
        requires = "card",
        value_name = "N",
        allow_negative_numbers = true
    )]
    priority: Option<i64>,
    /// Leave each card in triage, where nothing works on it yet; `--triage=false` undoes that
    #[arg(long, help_heading = "Cards", requires = "card", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL", hide_possible_values = true)]
    triage: Option<bool>,
    /// The board of the cards [default: default]
    #[arg(long, help_heading = "Cards", requires = "card", value_name = "SLUG")]
    board: Option<String>,
}

impl CardArgs {
    pub fn into_card(self) -> Option<JobCard> {
        self.card.then_some(JobCard {
            board: self.board,
            assignee: self.assignee,
            workspace_kind: self.workspace,
            check: self.check,
            reviewer: self.reviewer,
            budget: self.budget,
            priority: self.priority,
            triage: self.triage,
        })
    }
}
