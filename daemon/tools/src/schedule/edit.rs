//! Making and changing jobs, for a person and for a model alike.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hermes_home::config::file::replace;
use hermes_home::create_private_dir;
use hermes_home::secrets::SavableEnv;
use hermes_proto::error::{Error, Kind};
use hermes_proto::gateway::{Platform, Target};
use hermes_proto::ids::SessionId;
use hermes_proto::kanban::WorkspaceKind;
use hermes_proto::methods::{self, JobCard, JobFields, Jobs};
use hermes_proto::text::one_line;
use serde_json::json;

use super::job::DaemonFields;
use super::timing::Timing;
use super::{Schedule, StoredJob, format_time};

/// Who makes or changes a job.
#[derive(Default)]
pub struct JobAuthor {
    /// The author's tools, if it is an agent.
    pub rights: Option<std::collections::BTreeSet<String>>,
    /// An agent's session, and whether that has a budget.
    pub session: Option<SessionId>,
    pub budgeted: bool,
    /// The chat that the request came from.
    pub origin: Option<Target>,
    /// Whether the author is an agent that may not run commands on this machine.
    pub confined: bool,
}

impl JobAuthor {
    fn check(&self, job: &StoredJob) -> Result<()> {
        ensure!(
            !self.confined || (job.script.is_none() && job.workdir.is_none()),
            "a job with a script or a workdir works on the host, where you may not; a person must set it up"
        );
        Ok(())
    }
}

/// A change to an existing job.
pub enum JobChange {
    Fields(Box<JobFields>),
    Pause,
    Resume,
    Run,
    Remove,
}

impl Schedule {
    pub fn list(&self) -> Result<Jobs> {
        let contents = self.read()?;
        Ok(Jobs {
            jobs: contents.jobs.iter().map(|job| job.describe(self.is_ours(job))).collect(),
            timezone: self
                .zone
                .iana_name()
                .map_or_else(|| self.now().strftime("%:z").to_string(), Into::into),
            problems: contents.unreadable.into_iter().map(|(_, why)| why).collect(),
        })
    }

    pub fn create(
        &self,
        mut fields: JobFields,
        env: SavableEnv,
        author: JobAuthor,
    ) -> Result<methods::Job> {
        let now = self.now();
        let schedule = Timing::parse(fields.schedule.as_deref().unwrap_or_default(), &now)?;
        let mut job: StoredJob = serde_json::from_value(json!({
            "id": format!("{:012x}", fastrand::u64(..1 << 48)), "schedule": schedule, "no_agent": false,
            "skills": [], "enabled": true, "state": "scheduled", "created_at": format_time(&now),
            "deliver": if author.origin.is_some() { "origin" } else { "local" }, "origin": author.origin.as_ref().map(|chat| json!({"platform": chat.platform, "chat_id": chat.chat, "thread_id": chat.thread})),
        }))?;
        let (rights, session) = (author.rights.clone(), author.session.clone());
        job.hermesd = Some(DaemonFields { rights, session, budgeted: author.budgeted, card: None });
        let label = [&fields.prompt, &fields.script]
            .into_iter()
            .flatten()
            .chain(fields.skills.iter().flatten())
            .next();
        fields.name = fields.name.or(label.map(|text| one_line(text, 50)));
        let env = env.into_env();
        self.update(|jobs| {
            self.fill_in(&mut job, fields, jobs)?;
            author.check(&job)?;
            check_card(&job)?;
            let path = self.environment(&job.id);
            create_private_dir(path.parent().unwrap_or(&path))?;
            replace(&path, &serde_json::to_vec(&env)?, 0o600)?;
            jobs.push(job.clone());
            Ok(job.describe(true))
        })
    }

    pub fn change(
        &self,
        wanted: &str,
        change: JobChange,
        author: JobAuthor,
    ) -> Result<methods::Job> {
        let now = self.now();
        self.update(|jobs| {
            let index = find(jobs, wanted)?;
            let mut job = jobs[index].clone();
            author.check(&job)?;
            match change {
                JobChange::Remove => return Ok(jobs.remove(index).describe(self.is_ours(&job))),
                JobChange::Fields(fields) => {
                    self.fill_in(&mut job, *fields, jobs)?;
                    author.check(&job)?;
                    if author.rights.is_some() {
                        job.hermesd.get_or_insert_default().rights = author.rights;
                    }
                    check_card(&job)?;
                }
                JobChange::Pause => {
                    (job.enabled, job.state) = (Some(false), Some("paused".into()));
                    job.paused_at = Some(format_time(&now));
                }
                JobChange::Resume => {
                    (job.enabled, job.state) = (Some(true), Some("scheduled".into()));
                    (job.paused_at, job.paused_reason) = (None, None);
                    let next = job.schedule.first(&now).filter(|&next| next > now.timestamp());
                    ensure!(
                        next.is_some(),
                        "its time has passed; give it a new schedule, or run it now"
                    );
                    job.set_next_run(next, &now);
                }
                JobChange::Run => job.requested_run = Some(format!("asked {}", now.timestamp())),
            }
            jobs[index] = job;
            Ok(jobs[index].describe(self.is_ours(&jobs[index])))
        })
    }

    pub fn find(&self, wanted: &str) -> Result<StoredJob> {
        let mut jobs = self.read()?.jobs;
        Ok(jobs.swap_remove(find(&jobs, wanted)?))
    }

    /// The whole id, also of a job that is gone but has had runs.
    pub fn id_of(&self, wanted: &str) -> Result<String> {
        let jobs = self.read()?.jobs;
        match find(&jobs, wanted) {
            Ok(index) => Ok(jobs[index].id.clone()),
            Err(Error { kind: Kind::NotFound, .. }) => Ok(wanted.to_owned()),
            Err(error) => Err(error.into()),
        }
    }

    pub fn script(&self, name: &str) -> Result<PathBuf> {
        let folder = self.home.join("scripts");
        let path = folder
            .join(hermes_home::expand_tilde(name, None))
            .canonicalize()
            .ok()
            .filter(|path| path.is_file());
        let inside =
            |path: &PathBuf| folder.canonicalize().is_ok_and(|folder| path.starts_with(folder));
        path.filter(inside)
            .with_context(|| format!("there is no script `{name}` in {}", folder.display()))
    }

    fn fill_in(&self, job: &mut StoredJob, fields: JobFields, others: &[StoredJob]) -> Result<()> {
        fn set(field: &mut Option<String>, given: Option<String>) {
            if let Some(text) = given {
                *field = Some(text).filter(|text| !text.trim().is_empty());
            }
        }
        if let Some(text) = fields.schedule {
            let now = self.now();
            let was_once = matches!(job.schedule, Timing::Once { .. });
            job.schedule = Timing::parse(&text, &now)?;
            job.schedule_display = Some(job.schedule.display().into());
            job.set_next_run(job.schedule.first(&now), &now);
            job.state =
                job.state.take().filter(|state| state == "paused").or(Some("scheduled".into()));
            let repeat = job.repeat.get_or_insert_default();
            match job.schedule {
                Timing::Once { .. } => repeat.times = Some(repeat.completed + 1),
                _ if was_once => repeat.times = None,
                _ => {}
            }
        }
        if let Some(times) = fields.repeat.filter(|_| !matches!(job.schedule, Timing::Once { .. }))
        {
            job.repeat.get_or_insert_default().times = (times > 0).then_some(times);
        }
        if let Some(skills) = fields.skills {
            (job.skill, job.skills) = (skills.first().cloned(), Some(skills));
        }
        if let Some(folder) = fields.workdir {
            job.workdir = Some(folder).filter(|folder| !folder.as_os_str().is_empty());
            if let Some(folder) = &job.workdir {
                ensure!(folder.is_absolute(), "{} is not an absolute path", folder.display());
                ensure!(folder.is_dir(), "there is no folder {}", folder.display());
            }
        }
        if let Some(names) = fields.context_from {
            let ids = names.iter().map(|name| Ok(others[find(others, name)?].id.clone()));
            job.context_from = Some(ids.collect::<Result<Vec<_>>>()?).filter(|ids| !ids.is_empty());
        }
        if let Some(toolsets) = fields.enabled_toolsets {
            job.enabled_toolsets = Some(toolsets).filter(|names| !names.is_empty());
        }
        if let Some(name) = fields.script.as_deref().filter(|name| !name.is_empty()) {
            self.script(name)?;
        }
        // A home channel may be set later, so only the form is checked.
        for name in fields.deliver.iter().flat_map(|list| list.split(',')).map(str::trim) {
            match name {
                "" | "local" | "origin" | "all" => {}
                name if name.contains(':') => _ = name.parse::<Target>()?,
                name => _ = name.parse::<Platform>()?,
            }
        }
        if let Some(given) = fields.card {
            let card = &mut job.hermesd.get_or_insert_default().card;
            *card = Some(changed_card(card.take().unwrap_or_default(), given));
        }
        if let Some(ours) = job.hermesd.as_mut().filter(|_| fields.no_card == Some(true)) {
            ours.card = None;
        }
        set(&mut job.script, fields.script);
        set(&mut job.prompt, fields.prompt);
        set(&mut job.name, fields.name);
        set(&mut job.deliver, fields.deliver);
        set(&mut job.model, fields.model);
        set(&mut job.provider, fields.provider);
        job.no_agent = fields.no_agent.or(job.no_agent);
        // The Python program expects text here.
        let has_prompt = !job.prompt.get_or_insert_default().is_empty();
        match job.no_agent {
            Some(true) => ensure!(job.script.is_some(), "a job without an agent needs a script"),
            _ => {
                ensure!(has_prompt || !job.skills().is_empty(), "the job needs a prompt or a skill")
            }
        }
        Ok(())
    }
}

fn changed_card(old: JobCard, new: JobCard) -> JobCard {
    let text = |new: Option<String>, old| new.or(old).filter(|text| !text.trim().is_empty());
    JobCard {
        board: text(new.board, old.board),
        assignee: text(new.assignee, old.assignee),
        workspace_kind: new.workspace_kind.or(old.workspace_kind),
        check: text(new.check, old.check),
        reviewer: text(new.reviewer, old.reviewer),
        budget: new.budget.unwrap_or_default().or(old.budget.unwrap_or_default()).if_any(),
        priority: new.priority.or(old.priority),
        triage: new.triage.or(old.triage),
    }
}

fn check_card(job: &StoredJob) -> Result<()> {
    let Some(card) = job.card() else { return Ok(()) };
    job.check_may_make_cards()?;
    ensure!(job.no_agent != Some(true), "a job without an agent cannot make cards");
    let Some(kind) = card.workspace_kind.filter(|kind| *kind != WorkspaceKind::Scratch) else {
        return Ok(());
    };
    let folder =
        job.workdir.as_ref().with_context(|| format!("a `{kind}` card needs a workdir"))?;
    ensure!(
        kind != WorkspaceKind::Worktree || folder.ancestors().any(|top| top.join(".git").exists()),
        "{} is not in a git repository, so it has no worktrees",
        folder.display()
    );
    Ok(())
}

fn find(jobs: &[StoredJob], wanted: &str) -> Result<usize, Error> {
    let (wanted, quoted) = (wanted.trim(), one_line(wanted, 80));
    let matching = |is: &dyn Fn(&StoredJob) -> bool| {
        Vec::from_iter((0..jobs.len()).filter(|&index| is(&jobs[index])))
    };
    let mut found = matching(&|job| job.id == wanted);
    if found.is_empty() && !wanted.is_empty() {
        found =
            matching(&|job| job.id.starts_with(wanted) || job.name().eq_ignore_ascii_case(wanted));
    }
    match found[..] {
        [index] => Ok(index),
        [] => Err(Error::new(Kind::NotFound, format!("unknown job `{quoted}`; `list` shows them"))),
        _ => Err(Error::new(
            Kind::AmbiguousId,
            format!("`{quoted}` fits several jobs; use a whole id"),
        )),
    }
}
