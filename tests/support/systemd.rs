//! A user whose `systemctl` is a fake, so that no test reaches the machine's own systemd.

use std::fs::{self, Permissions};
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{Hermes, Output, Run};

/// A [`Hermes`] fixture whose commands find the fake `systemctl` on their `PATH`.
pub struct FakeSystemd {
    pub hermes: Hermes,
}

impl FakeSystemd {
    pub fn new(hermes: Hermes) -> Self {
        let systemd = Self { hermes };
        systemd.script(systemd.state("systemctl"), include_str!("systemctl.py"));
        systemd
    }

    pub fn script(&self, path: impl AsRef<Path>, text: &str) {
        // A child process writes it, since a file that this process has had open for writing may be
        // busy.
        fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
        self.hermes.program("tee").arg(path.as_ref()).run_with_input(text).ok();
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }

    pub fn path(&self) -> String {
        let (_, usual) = self.env().into_iter().find(|(name, _)| *name == "PATH").unwrap();
        format!("{}:{usual}", self.scratch("systemd").display())
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = self.hermes.program(program);
        command.env("PATH", self.path());
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_hermes"));
        command.args(args);
        command
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.command(args).run()
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.command(args).arg("--json").run().exits(0).json()
    }

    #[track_caller]
    pub fn systemctl(&self, args: &[&str]) -> String {
        self.program(self.state("systemctl")).arg("--user").args(args).run().ok().trim().into()
    }

    /// Returns 0 if the service does not run.
    #[track_caller]
    pub fn main_pid(&self, unit: &str) -> u32 {
        self.systemctl(&["show", "--property=MainPID", unit]).parse().unwrap()
    }

    pub fn is_enabled(&self, unit: &str) -> bool {
        self.unit("default.target.wants").join(unit).exists()
    }

    /// How often `systemctl` has been given this verb.
    pub fn calls(&self, verb: &str) -> usize {
        let calls = fs::read_to_string(self.state("calls")).unwrap_or_default();
        calls.lines().filter(|call| call.split(' ').next() == Some(verb)).count()
    }

    pub fn lose_manager(&self) {
        self.write(self.state("no-manager"), "");
    }

    pub fn unit(&self, name: &str) -> PathBuf {
        self.user_home.join(".config/systemd/user").join(name)
    }

    fn state(&self, name: &str) -> PathBuf {
        self.scratch("systemd").join(name)
    }
}

impl Deref for FakeSystemd {
    type Target = Hermes;

    fn deref(&self) -> &Hermes {
        &self.hermes
    }
}
