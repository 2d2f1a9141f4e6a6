//! The table of requests: who may make each, and which method of [`Caller`] answers it.

use hermes_proto::error::Error;
use hermes_proto::methods::*;

use super::{Access, Caller};

/// The parameters of a request that the API answers.
pub trait ApiMethod: Method {
    /// Checks the caller's rights, and then answers.
    fn run(self, caller: &Caller) -> impl Future<Output = Result<Self::Result, Error>> + Send;
}

/// A frontend that offers every request of the table under its name.
pub trait MethodRegistry {
    fn register<M: ApiMethod>(&mut self);
}

macro_rules! methods {
    ($($access:ident: $params:ty => $handler:ident,)*) => {
        $(impl ApiMethod for $params {
            async fn run(self, caller: &Caller) -> Result<Self::Result, Error> {
                caller.check_access(Self::NAME, Access::$access)?;
                caller.$handler(self).await
            }
        })*

        pub fn register_methods(registry: &mut impl MethodRegistry) {
            $(registry.register::<$params>();)*
        }
    };
}

methods! {
    Anyone: Discover => discover,
    Anyone: Hello => hello,
    Anyone: Resolve => resolve,
    Anyone: Supply => supply_secrets,
    Person: Release => release,
    Person: StopAll => stop_all,

    NotAgents: CreateSession => create_session,
    NotAgents: Prompt => prompt,
    Person: Unqueue => unqueue,
    Person: RunShell => run_shell,
    Person: StopShell => stop_shell,
    Person: CompletePath => complete_path,
    Person: GetOutput => saved_output,
    NotAgents: Expand => expand,
    Owners: ListSessions => list_sessions,
    NotAgents: GetSession => get_session,
    Anyone: GetHistory => history,
    Anyone: GetEvents => event_page,
    Person: UpdateSession => update_session,
    Person: Compact => compact,
    NotAgents: Interrupt => interrupt,
    NotAgents: StopSession => stop_session,
    Person: PauseSession => pause_session,
    NotAgents: ResumeSession => resume_session,
    Person: DeleteSession => delete_session,
    Person: SearchSessions => search,
    Person: ImportSessions => import,
    NotAgents: GetReport => report,
    Person: GetUsage => usage,
    Person: GetContext => context,
    Person: ListTurns => list_turns,
    Person: ForkSession => fork_session,
    Person: RewindSession => rewind,

    Person: Spawn => spawn,
    Anyone: ListSubagents => list_subagents,
    Anyone: GetSubagent => get_subagent,
    Person: WaitForSubagent => wait_for_subagent,
    Anyone: Steer => steer,
    Anyone: StopSubagent => stop_subagent,
    Person: PauseSubagent => pause_subagent,
    Person: ResumeSubagent => resume_subagent,
    Anyone: StopDelegation => stop_delegation,

    Person: ListProcesses => list_processes,
    Person: GetProcessLog => process_log,
    Person: StopProcess => stop_process,

    NotAgents: ListApprovals => list_approvals,
    NotAgents: Respond => respond,
    Owners: GetInbox => inbox,

    Person: GetDiff => diff,
    Person: Merge => merge,
    Person: Discard => discard,
    Person: CaptureWork => capture_work,
    Person: RelocateSession => relocate_session,
    Person: Undo => undo,
    Person: Review => review,

    Person: CheckBackend => check_backend,
    Person: ListProviders => list_providers,
    Person: DiscoverServers => discover_servers,
    Person: GetRoute => route,
    Person: ListModels => list_models,
    Person: TestModel => test_model,
    Person: TestMcp => test_mcp,
    Person: SupplyMcp => supply_mcp,
    Person: BeginLogin => begin_login,
    Person: FinishLogin => finish_login,
    Person: ListLogins => list_logins,
    Person: Logout => logout,
    Person: TestHooks => test_hooks,
    Person: EndSessionHooks => end_session_hooks,
    Person: GrantTrust => grant_trust,
    Person: RevokeTrust => revoke_trust,

    // The board has its own rules for agents, which each of these applies.
    Anyone: CreateCards => create_cards,
    Anyone: EditCard => edit_card,
    Anyone: MoveCards => move_cards,
    Anyone: HoldCards => hold_cards,
    Anyone: LinkCards => link_cards,
    Anyone: CommentOnCard => comment_on_card,
    Anyone: AttachToCard => attach_to_card,
    Anyone: RemoveAttachment => remove_attachment,
    Anyone: LandCards => land_cards,
    Anyone: PlanCard => plan_card,
    Anyone: ListCards => list_cards,
    Anyone: ShowCard => show_card,
    Anyone: GetCardContext => card_context,
    Anyone: GetCardDiff => card_diff,
    Anyone: GetCardEvents => card_events,
    Anyone: GetBoardStats => board_stats,
    Anyone: GetDiagnostics => diagnostics,
    Anyone: ListBoards => list_boards,
    Anyone: SetBoard => set_board,
    Anyone: DeleteBoard => delete_board,
    Anyone: CleanBoard => clean_board,
    Anyone: ImportCards => import_cards,
    Anyone: ListCardSubscriptions => card_chats,
    Anyone: SetCardSubscription => set_card_chat,
    Anyone: WaitForCardEndings => card_endings,
    Anyone: GetBoardReport => board_report,

    Person: ListJobs => list_jobs,
    Person: CreateJob => create_job,
    Person: UpdateJob => update_job,
    Person: PauseJob => pause_job,
    Person: ResumeJob => resume_job,
    Person: RunJob => run_job,
    Person: RemoveJob => remove_job,
    Person: ListRuns => list_runs,
}
