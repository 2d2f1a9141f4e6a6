//! `hermes trust`, and the same question at the start of a chat.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hermes_home::trust::{self, TrustItem, TrustKind, TrustStore};
use hermes_proto::methods::{GrantTrust, RevokeTrust};
use serde_json::json;

use crate::app::App;
use crate::daemon::Daemon;
use crate::view::format;
use crate::{ask, output, sanitize};

#[derive(clap::Args)]
pub struct Args {
    /// The project's folder; by default the current one
    #[arg(value_name = "DIR")]
    dir: Option<PathBuf>,
    /// Trust what is shown without asking
    #[arg(short, long)]
    yes: bool,
    /// Only show what needs trust, and what has it
    #[arg(long, conflicts_with_all = ["yes", "revoke"])]
    list: bool,
    /// Withdraw all trust from the project
    #[arg(long)]
    revoke: bool,
}

pub async fn run(args: Args, app: &App) -> Result<()> {
    let (home, dir) = (app.home()?, args.dir.unwrap_or_else(|| ".".into()));
    let cwd = dir.canonicalize().with_context(|| format!("cannot find {}", dir.display()))?;
    ensure!(cwd.is_dir(), "{} is not a folder", dir.display());
    // The daemon of another profile would not know this agent.
    ensure!(
        args.list || !is_agent(),
        "only a person may trust a project, and this runs in a command of an agent"
    );
    let root = trust::project_root(&cwd);
    let (items, name) = (trust::items(&home, &cwd), format::path(&root));
    let mut store = TrustStore::load(&home, &root);
    let new = Vec::from_iter(items.iter().filter(|item| !store.covers(item)).cloned());
    let config = &Default::default();
    let mut skipped = hermes_home::hooks::discover(&home, config, &cwd).skipped;
    skipped.extend(hermes_home::project_servers::discover(&home, config, &cwd).skipped);
    let lines = skipped.iter().map(|it| format!("{}: {}", format::path(&it.file), it.reason));
    std::collections::BTreeSet::from_iter(lines).iter().for_each(|it| note!("Passed over in {it}"));
    if !args.revoke {
        note_lapsed_guards(&home, &cwd);
    }
    let said = if args.revoke {
        app.daemon().await?.call(RevokeTrust { cwd }).await?;
        format!("Nothing of {name} is trusted now.")
    } else if args.list && !items.is_empty() {
        let mark = |item: &TrustItem| if store.covers(item) { "trusted" } else { "NOT trusted" };
        items.iter().map(|item| format!("{}: {}\n", mark(item), describe(item))).collect()
    } else if new.is_empty() {
        // A session that waits on a guard which has been deleted goes on after any review.
        if store.revision != 0 && !args.list {
            grant(&app.daemon().await?, &cwd, &[]).await?;
        }
        match items.len() {
            0 => format!("Nothing in {name} needs trust."),
            _ => format!("{name} is trusted as it is: {}.", trust::summary(&items)),
        }
    } else {
        match args.yes && !app.json {
            true => outln!("{}", listing(&root, &new)),
            false => note!("{}", listing(&root, &new)),
        }
        if !args.yes {
            ask::confirm("Trust these?")?;
        }
        grant(&app.daemon().await?, &cwd, &new).await?;
        format!("Trusted: {}. A change to any of them asks again.", trust::summary(&new))
    };
    store = TrustStore::load(&home, &root);
    let described = Vec::from_iter(items.iter().map(|item| {
        let mut fields = json!(item);
        fields["trusted"] = store.covers(item).into();
        fields
    }));
    let result = json!({"project": root.to_string_lossy(), "items": described});
    app.print(&result, |_| outln!("{}", said.trim_end()))
}

/// Asks about what a chat in `cwd` would go without. Any answer but yes leaves it out.
pub async fn offer(daemon: &Daemon, cwd: &Path) -> Result<()> {
    let new = trust::untrusted(daemon.home(), cwd);
    if new.is_empty() || is_agent() {
        return Ok(());
    }
    note_lapsed_guards(daemon.home(), cwd);
    output::raw_stderr(format!("{}\n", listing(&trust::project_root(cwd), &new)));
    let answer = ask::line("Trust these? Without, the chat leaves them out. [y/N]")?;
    if matches!(&*answer.to_lowercase(), "y" | "yes") {
        grant(daemon, cwd, &new).await?;
    }
    Ok(())
}

/// A review also accepts that these are no longer as they were.
fn note_lapsed_guards(home: &hermes_home::Home, cwd: &Path) {
    let root = trust::project_root(cwd);
    let hooks = hermes_home::hooks::discover(home, &Default::default(), cwd).hooks;
    let store = TrustStore::load(home, &root);
    for guard in store.lapsed_guards(&root, cwd, &hooks) {
        let name = format!("{}, in {}", guard.label, guard.file.display());
        note!("Changed or gone since it was trusted: the guard {}", sanitize::line(&name));
    }
}

fn is_agent() -> bool {
    std::env::var_os(hermes_proto::env::AGENT_MARKER).is_some()
}

async fn grant(daemon: &Daemon, cwd: &Path, items: &[TrustItem]) -> Result<()> {
    let digests = items.iter().map(|item| item.digest.clone()).collect();
    daemon.call(GrantTrust { cwd: cwd.to_owned(), digests }).await?;
    Ok(())
}

fn listing(root: &Path, items: &[TrustItem]) -> String {
    let name = sanitize::line(&format::path(root)).into_owned();
    let described: String = items.iter().map(|item| format!("{}\n", describe(item))).collect();
    format!("{name} has {} that would act with your rights:\n\n{described}", trust::summary(items))
}

/// Nothing is cut, and no line of an item's own text can pass for one of ours.
fn describe(item: &TrustItem) -> String {
    let place = match item.kind {
        TrustKind::McpServer => "; it runs from this machine, outside any sandbox",
        _ => "",
    };
    let what = format!("{} {}", item.kind.noun(), item.label);
    let heading = format!("{}, in {}{place}", what.trim_end(), item.file.display());
    let mut text = format!("{}\n", sanitize::line(&heading));
    for line in sanitize::exact(&item.text).lines() {
        text += &format!("  | {line}\n");
    }
    if let [first, others @ ..] = &item.scripts[..] {
        let is_named = |path: &&str| item.text.contains(path.rsplit('/').next().unwrap_or(path));
        let paths = item.scripts.iter().map(|script| script.path.as_str());
        let mut named = Vec::from_iter(paths.filter(|path| others.len() < 4 || is_named(path)));
        if named.is_empty() {
            named.push(&first.path);
        }
        let more = match item.scripts.len() - named.len() {
            0 => String::new(),
            more => format!(" and {more} more that it may load"),
        };
        text +=
            &format!("  with the present content of {}{more}\n", sanitize::line(&named.join(", ")));
    }
    text
}
