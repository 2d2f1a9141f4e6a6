//! Every method of the socket: one table ties each name to its parameters and its result.

mod approval;
mod archive;
mod auth;
mod backend;
mod changes;
mod context;
mod cron;
mod daemon;
mod expansion;
mod gateway;
mod hooks;
mod inbox;
mod input;
mod kanban;
mod mcp;
mod model;
mod process;
mod report;
mod rewind;
mod session;
mod subagent;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::approval::*;
pub use self::archive::*;
pub use self::auth::*;
pub use self::backend::*;
pub use self::changes::*;
pub use self::context::*;
pub use self::cron::*;
pub use self::daemon::*;
pub use self::expansion::*;
pub use self::gateway::*;
pub use self::hooks::*;
pub use self::inbox::*;
pub use self::input::*;
pub use self::kanban::*;
pub use self::mcp::*;
pub use self::model::*;
pub use self::process::*;
pub use self::report::*;
pub use self::rewind::*;
pub use self::session::*;
pub use self::subagent::*;
use crate::event::Event;
use crate::kanban::{Attachment, Board, CardEvent};
use crate::session::Session;
use crate::subagent::Subagent;

/// Implemented by the parameters of a method. They refuse unknown fields, to catch misspellings.
pub trait Method: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &str;
    type Result: Serialize + DeserializeOwned + Clone + Send + 'static;
}

/// Implemented by the parameters of a stream of events.
pub trait Subscription: Serialize + DeserializeOwned + Send + 'static {
    const NAME: &str;
    const NOTIFICATION: &str;
    const UNSUBSCRIBE: &str;
    type Event: Serialize + DeserializeOwned + Send + 'static;
}

macro_rules! methods {
    ($($name:literal: $params:ty => $result:ty,)*) => {
        $(impl Method for $params {
            const NAME: &str = $name;
            type Result = $result;
        })*

        #[cfg(test)]
        pub(crate) fn describe_methods(catalog: &mut crate::openrpc::Catalog) {
            $(catalog.method::<$params>();)*
        }
    };
}

macro_rules! subscriptions {
    ($($scope:literal: $params:ty => $event:ty,)*) => {
        $(impl Subscription for $params {
            const NAME: &str = concat!($scope, ".subscribe");
            const NOTIFICATION: &str = concat!($scope, ".event");
            const UNSUBSCRIBE: &str = concat!($scope, ".unsubscribe");
            type Event = $event;
        })*

        #[cfg(test)]
        pub(crate) fn describe_subscriptions(catalog: &mut crate::openrpc::Catalog) {
            $(catalog.subscription::<$params>();)*
        }
    };
}

methods! {
    "rpc.discover": Discover => serde_json::Value,
    "daemon.hello": Hello => Greeting,
    "daemon.status": GetStatus => DaemonStatus,
    "daemon.shutdown": Shutdown => Empty,
    "daemon.resolve": Resolve => Resolved,
    "daemon.supply": Supply => Resumed,
    "daemon.release": Release => Resumed,
    "daemon.stop_all": StopAll => Stopped,
    "session.create": CreateSession => Created,
    "session.prompt": Prompt => Prompted,
    "session.unqueue": Unqueue => Unqueued,
    "session.shell": RunShell => ShellRun,
    "session.stop_shell": StopShell => Empty,
    "session.complete_path": CompletePath => PathMatches,
    "session.output": GetOutput => OutputPage,
    "session.expand": Expand => Expanded,
    "session.list": ListSessions => SessionPage,
    "session.get": GetSession => SessionDetail,
    "session.history": GetHistory => HistoryPage,
    "session.events": GetEvents => EventPage,
    "session.update": UpdateSession => Session,
    "session.compact": Compact => Empty,
    "session.interrupt": Interrupt => Interrupted,
    "session.stop": StopSession => Stopped,
    "session.pause": PauseSession => Paused,
    "session.resume": ResumeSession => Resumed,
    "session.delete": DeleteSession => Empty,
    "session.search": SearchSessions => Matches,
    "session.import": ImportSessions => Imported,
    "session.report": GetReport => Report,
    "session.context": GetContext => ContextReport,
    "session.turns": ListTurns => Turns,
    "session.fork": ForkSession => Forked,
    "session.rewind": RewindSession => Rewound,
    "subagent.spawn": Spawn => Spawned,
    "subagent.list": ListSubagents => SubagentPage,
    "subagent.get": GetSubagent => Subagent,
    "subagent.wait": WaitForSubagent => Subagent,
    "subagent.steer": Steer => Steered,
    "subagent.stop": StopSubagent => Stopped,
    "subagent.pause": PauseSubagent => Paused,
    "subagent.resume": ResumeSubagent => Resumed,
    "delegation.stop": StopDelegation => Stopped,
    "process.list": ListProcesses => Processes,
    "process.log": GetProcessLog => ProcessLog,
    "process.stop": StopProcess => StoppedProcess,
    "usage.get": GetUsage => Usage,
    "changes.diff": GetDiff => Diff,
    "changes.merge": Merge => Merged,
    "changes.discard": Discard => Discarded,
    "changes.capture": CaptureWork => CapturedWork,
    "changes.relocate": RelocateSession => Empty,
    "changes.undo": Undo => Undone,
    "changes.review": Review => Spawned,
    "backend.check": CheckBackend => CheckedBackend,
    "model.providers": ListProviders => Providers,
    "model.discover": DiscoverServers => LocalServers,
    "model.route": GetRoute => Route,
    "model.list": ListModels => ModelList,
    "model.test": TestModel => Tested,
    "cron.list": ListJobs => Jobs,
    "cron.create": CreateJob => Job,
    "cron.update": UpdateJob => Job,
    "cron.pause": PauseJob => Job,
    "cron.resume": ResumeJob => Job,
    "cron.run": RunJob => Job,
    "cron.remove": RemoveJob => Job,
    "cron.runs": ListRuns => Runs,
    "kanban.create": CreateCards => Cards,
    "kanban.edit": EditCard => Cards,
    "kanban.move": MoveCards => Cards,
    "kanban.hold": HoldCards => Cards,
    "kanban.link": LinkCards => Cards,
    "kanban.comment": CommentOnCard => Cards,
    "kanban.attach": AttachToCard => Attachment,
    "kanban.remove_attachment": RemoveAttachment => Attachment,
    "kanban.land": LandCards => Landed,
    "kanban.plan": PlanCard => Planned,
    "kanban.list": ListCards => CardPage,
    "kanban.show": ShowCard => CardDetail,
    "kanban.context": GetCardContext => CardContext,
    "kanban.diff": GetCardDiff => Diff,
    "kanban.events": GetCardEvents => CardEventPage,
    "kanban.stats": GetBoardStats => BoardStats,
    "kanban.diagnostics": GetDiagnostics => Diagnostics,
    "kanban.boards": ListBoards => Boards,
    "kanban.set_board": SetBoard => Board,
    "kanban.delete_board": DeleteBoard => Empty,
    "kanban.gc": CleanBoard => BoardCleaned,
    "kanban.import": ImportCards => CardsImported,
    "kanban.chats": ListCardSubscriptions => CardSubscriptions,
    "kanban.set_chat": SetCardSubscription => CardSubscriptions,
    "kanban.endings": WaitForCardEndings => CardEndings,
    "kanban.report": GetBoardReport => BoardReport,
    "approval.list": ListApprovals => Approvals,
    "approval.respond": Respond => Responded,
    "inbox.list": GetInbox => Inbox,
    "gateway.start": StartGateway => GatewayStatus,
    "gateway.stop": StopGateway => GatewayStatus,
    "gateway.status": GetGateway => GatewayStatus,
    "mcp.test": TestMcp => McpTested,
    "mcp.supply": SupplyMcp => McpSupplied,
    "auth.begin": BeginLogin => LoginBegun,
    "auth.finish": FinishLogin => LoggedIn,
    "auth.list": ListLogins => LoginList,
    "auth.logout": Logout => LoggedOut,
    "hooks.test": TestHooks => HooksTested,
    "hooks.end_session": EndSessionHooks => Empty,
    "trust.grant": GrantTrust => Empty,
    "trust.revoke": RevokeTrust => Empty,
}

subscriptions! {
    "session": Subscribe => Event,
    "daemon": SubscribeAll => Event,
    "output": SubscribeOutput => Event,
    "kanban": SubscribeCards => CardEvent,
}

/// The result of a method that has nothing to return.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Empty {}

/// Declares parameter structs.
macro_rules! params {
    ($($item:item)*) => {
        $(#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(deny_unknown_fields)]
        $item)*
    };
}

/// Declares result structs, whose readers ignore fields that they do not know.
macro_rules! results {
    ($($item:item)*) => {
        $(#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        $item)*
    };
}

use params;
use results;
