//! A profile's systemd user service: installing it, removing it, and running the daemon through it.

pub mod logout;
pub mod systemctl;
pub mod unit_file;
mod units;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use hermes_home::config::file;
use hermes_home::lock::{self, DaemonLockHolder};
use hermes_home::{Home, create_private_dir, daemon_error, user_home};
use hermes_proto::env::AGENT_MARKER;
use hermes_proto::error::Kind;
use hermes_proto::methods::Shutdown;

use self::systemctl::systemctl;
use self::unit_file::UnitFile;
use crate::files::remove_if_present;
use crate::hermesd::terminate::terminate;
use crate::hermesd::{self, CallError, spawn};
use crate::hint::hint;

/// The systemd user units of one profile: a service and, where possible, a socket.
pub struct Service {
    home: Home,
    /// The name that both units share, without `.service` or `.socket`.
    name: String,
}

impl Service {
    /// Returns the service if it is installed. It looks only at files: our units, or the link that
    /// enables one of the package's templates.
    pub fn installed(home: &Home) -> Option<Self> {
        let service = Self::named_for(home);
        (!service.files().is_empty()).then_some(service)
    }

    /// Installs the service and leaves the daemon running under it. A daemon that ran before hands
    /// over to it.
    pub async fn install(home: &Home) -> Result<Self> {
        refuse_agent()?;
        let (service, is_new) = (Self::named_for(home), Self::installed(home).is_none());
        let (folder, changed) = service.pending_writes().await?;
        let was_running = lock::holder(home).is_some();
        let set_up = async {
            home.prepare()?;
            create_private_dir(&folder)?;
            for (path, text) in &changed {
                file::replace(path, text.as_bytes(), 0o644)?;
            }
            systemctl(&["daemon-reload"]).await?;
            systemctl(&["enable", &service.unit()]).await?;
            if changed.is_empty() && service.runs_the_daemon().await {
                return Ok(());
            }
            service.restart().await
        };
        match set_up.await {
            Err(error) if is_new => {
                service.remove().await?;
                if was_running && !hermesd::is_serving(home).await {
                    spawn::successor(home).await?;
                }
                Err(error.context("the service was not installed"))
            }
            result => result.map(|()| service),
        }
    }

    /// Fails where `install` would refuse, and changes nothing.
    pub async fn check_install(home: &Home) -> Result<()> {
        Self::named_for(home).pending_writes().await.map(drop)
    }

    /// Removes the service. A running daemon hands over to an ordinary one, so that its work goes
    /// on.
    pub async fn uninstall(self) -> Result<()> {
        refuse_agent()?;
        if let Some(holder) = lock::holder(&self.home)
            && self.runs_the_daemon().await
        {
            ask_to_hand_over(&self.home, holder).await?;
            spawn::successor(&self.home).await?;
        }
        self.remove().await
    }

    /// Stops the units and removes them; without a user manager, it only removes them.
    pub async fn remove(&self) -> Result<()> {
        refuse_agent()?;
        let is_managed = systemctl::unit_folder().await.is_ok();
        if is_managed {
            // This fails for units that never loaded, which is no reason to keep their files.
            _ = self.on_units("stop").await;
            _ = self.on_units("reset-failed").await;
            _ = self.on_units("disable").await;
        }
        self.files().iter().try_for_each(|file| remove_if_present(file))?;
        if is_managed {
            systemctl(&["daemon-reload"]).await?;
        }
        Ok(())
    }

    /// Returns once the daemon is ready.
    pub async fn start(&self) -> Result<()> {
        self.start_unit("start").await
    }

    /// Restarts the service. A daemon that runs outside it hands over to it.
    pub async fn restart(&self) -> Result<()> {
        refuse_agent()?;
        self.check_manager().await?;
        if let Some(holder) = lock::holder(&self.home)
            && !self.runs_the_daemon().await
        {
            ask_to_hand_over(&self.home, holder).await?;
        }
        self.start_unit("restart").await
    }

    /// Stops the service and its socket, so that an editor that reconnects does not undo the stop.
    pub async fn stop(&self) -> Result<()> {
        refuse_agent()?;
        // The write may fail on a full disk, which must not prevent the stop.
        _ = fs::write(self.home.stop_marker(), "");
        // Without a user manager, no unit can be running.
        match systemctl::unit_folder().await {
            Ok(_) => self.on_units("stop").await,
            Err(_) => Ok(()),
        }
    }

    pub fn unit(&self) -> String {
        format!("{}.service", self.name)
    }

    pub fn socket_unit(&self) -> Option<String> {
        units::has_socket(&self.home).then(|| format!("{}.socket", self.name))
    }

    /// Whether the daemon that holds the lock is the service's.
    pub async fn runs_the_daemon(&self) -> bool {
        let main = systemctl(&["show", "--value", "--property=MainPID", &self.unit()]).await;
        let pid = main.ok().and_then(|pid| pid.parse::<u32>().ok()).filter(|pid| *pid != 0);
        pid.is_some() && pid == lock::holder(&self.home).map(|holder| holder.pid)
    }

    /// Whether the manager starts it by itself.
    pub fn is_enabled(&self) -> bool {
        let link = format!("default.target.wants/{}", self.unit());
        self.files().iter().any(|file| file.ends_with(&link))
    }

    /// The program that our unit runs.
    pub fn program(&self) -> Option<PathBuf> {
        let is_unit = |file: &PathBuf| file.ends_with(format!("user/{}", self.unit()));
        let unit = UnitFile::read(&self.files().into_iter().find(is_unit)?);
        let words = unit.words("ExecStart", &user_home().ok()?);
        let program = words.iter().find(|word| *word != "/usr/bin/env")?.replace("$$", "$");
        Some(PathBuf::from(program)).filter(|program| program.is_absolute())
    }

    /// The folder for the units, and the path and text of each that has to be written.
    async fn pending_writes(&self) -> Result<(PathBuf, Vec<(PathBuf, String)>)> {
        let folder = systemctl::unit_folder().await.context("nothing was installed")?;
        let mut changed = Vec::new();
        for (name, text) in units::render(&self.home, &self.name, &hermesd::program()?)? {
            let path = folder.join(name);
            match units::home_of(&path) {
                Some(other) => ensure!(
                    other.is(&self.home),
                    "{} serves another home, {}; uninstall it there, or move it away",
                    path.display(),
                    other.path().display()
                ),
                None => ensure!(
                    path.symlink_metadata().is_err(),
                    "{} is masked, or was written by hand; move it away and try again",
                    path.display()
                ),
            }
            if !fs::read_to_string(&path).is_ok_and(|before| before == text) {
                changed.push((path, text));
            }
        }
        Ok((folder, changed))
    }

    fn named_for(home: &Home) -> Self {
        Self { home: home.clone(), name: units::name(home) }
    }

    async fn start_unit(&self, verb: &str) -> Result<()> {
        self.home.prepare()?;
        crate::bundled_skills::seed(&self.home);
        // Otherwise systemd refuses a service that has failed too often, though the cause may be
        // gone.
        _ = self.on_units("reset-failed").await;
        let Err(error) = systemctl(&[verb, &self.unit()]).await else { return Ok(()) };
        self.check_manager().await?;
        let journal = format!("see `journalctl --user -u {}`", self.unit());
        match daemon_error::from_log(&self.home) {
            Some(cause) => bail!("the daemon cannot start: {cause}; {journal}"),
            None => bail!("the daemon cannot start; {journal}. {error:#}"),
        }
    }

    async fn check_manager(&self) -> Result<()> {
        systemctl::unit_folder().await.map(drop).with_context(|| {
            let uninstall = hint(&self.home, "daemon uninstall");
            format!("the daemon is the service {} until you run `{uninstall}`", self.unit())
        })
    }

    async fn on_units(&self, verb: &str) -> Result<()> {
        let (socket, unit) = (self.socket_unit(), self.unit());
        let arguments = [verb].into_iter().chain(socket.as_deref()).chain([unit.as_str()]);
        systemctl(&Vec::from_iter(arguments)).await.map(drop)
    }

    /// The units that we wrote for this home, and the links that enable these or others of their
    /// names, unless we wrote those for another home.
    fn files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        for folder in systemctl::possible_folders() {
            for (target, ending) in [("default", "service"), ("sockets", "socket")] {
                let name = format!("{}.{ending}", self.name);
                let (link, unit) =
                    (folder.join(format!("{target}.target.wants/{name}")), folder.join(name));
                let served = units::home_of(&unit);
                if served.as_ref().is_none_or(|served| served.is(&self.home)) {
                    files.extend(link.exists().then_some(link));
                    files.extend(served.map(|_| unit));
                }
            }
        }
        files
    }
}

/// Refuses an agent's command. The daemon makes this check for its own methods, but systemd cannot.
pub fn refuse_agent() -> Result<()> {
    let by_agent = std::env::var_os(AGENT_MARKER).is_some();
    ensure!(!by_agent, "only a person may do this, and the call comes from an agent's command");
    Ok(())
}

/// Asks the daemon to drain and then wait for its successor. One that does not answer is
/// terminated.
async fn ask_to_hand_over(home: &Home, holder: DaemonLockHolder) -> Result<()> {
    let request = Shutdown { successor: None, await_successor: Some(true) };
    match hermesd::call_once(home, &request).await {
        Ok(_) => Ok(()),
        Err(CallError::Refused(error)) if error.kind == Kind::Forbidden => bail!(error),
        Err(_) => terminate(home, holder, request).await.map(drop),
    }
}
