//! A user with a temporary home, a project and a scripted model.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use serde_json::Value;
use tempfile::TempDir;

use super::{
    Json, Model, Output, Reply, Request, Rpc, Run, Running, is_alive, send_signal, wait_gone,
};

/// The key in the fixture's `config.yaml`.
pub const KEY: &str = "sk-test-0123456789abcdef";

/// The folder of the programs under test. `HERMES_TEST_BINARIES` names another, such as that of a
/// release build.
fn binaries() -> PathBuf {
    match std::env::var_os("HERMES_TEST_BINARIES") {
        Some(folder) => fs::canonicalize(folder).expect("HERMES_TEST_BINARIES is not a folder"),
        None => Path::new(env!("CARGO_BIN_EXE_hermes")).parent().unwrap().into(),
    }
}

const FAKES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support/bin");

/// A test user with a temporary home, a project and a scripted model.
///
/// Dropping it kills every process that has its `HOME`, daemons of any profile included. If the
/// test has failed, it prints the daemon's log and the last requests to the model.
pub struct Hermes {
    /// `$HOME`.
    pub user_home: PathBuf,
    /// `$HERMES_HOME`, which is `$HOME/.hermes` unless the test changes it.
    pub home: PathBuf,
    /// Where commands start; empty at first.
    pub project: PathBuf,
    pub model: Model,
    root: TempDir,
}

impl Hermes {
    /// No daemon runs until a command starts one.
    pub fn new(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::with_config("", script)
    }

    /// See [`Hermes::configure`] for `yaml`.
    pub fn with_config(
        yaml: &str,
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let hermes = Self::unconfigured(script);
        hermes.configure(yaml);
        hermes
    }

    /// A new user: not even `~/.hermes` exists.
    pub fn unconfigured(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let root = TempDir::with_prefix("hermes-test-").unwrap();
        let path = root.path().canonicalize().unwrap();
        let (user_home, project) = (path.join("home"), path.join("project"));
        fs::create_dir(&user_home).unwrap();
        fs::create_dir(&project).unwrap();
        let home = user_home.join(".hermes");
        Self { user_home, home, project, model: Model::new(script), root }
    }

    /// Writes `config.yaml`: a `model:` block for the scripted model, then `yaml`. Lines at its start
    /// that are indented by two spaces therefore add to that block.
    pub fn configure(&self, yaml: &str) {
        let url = self.model.url();
        let model = format!(
            "model:\n  default: test-model\n  provider: custom\n  base_url: {url}\n  api_key: {KEY}"
        );
        self.write(self.home.join("config.yaml"), format!("{model}\n{yaml}\n"));
    }

    /// A path in the fixture's folder, outside both the home and the project.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.project.with_file_name(name)
    }

    /// Builds the library for `LD_PRELOAD` from the C file of this name in `tests/support`.
    pub fn preload(&self, name: &str) -> PathBuf {
        let source = format!("{}/tests/support/{name}.c", env!("CARGO_MANIFEST_DIR"));
        let library = self.scratch(&format!("{name}.so"));
        let flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", &source, "-o"];
        Command::new("cc").args(flags).arg(&library).run().ok();
        library
    }

    /// Writes a file and creates its parent folders. A relative path starts at the project.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Reads a file. A relative path starts at the project.
    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.project.join(path);
        match fs::read(&path) {
            Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Err(error) => panic!("cannot read {}: {error}", path.display()),
        }
    }

    /// The whole environment of the user's shell. `hermes` and `hermesd` are on its `PATH`.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        vec![
            ("HOME", self.user_home.display().to_string()),
            ("HERMES_HOME", self.home.display().to_string()),
            ("PATH", format!("{}:{FAKES}:/usr/local/bin:/usr/bin:/bin", binaries().display())),
            // Even a test with a `PATH` of its own must not reach this machine's logind.
            ("DBUS_SYSTEM_BUS_ADDRESS", format!("unix:path={}", self.bus().display())),
            ("LANG", "C.UTF-8".into()),
            // `setup` must not find a real server on this machine.
            ("HERMES_LOCAL_SERVERS", "none".into()),
            // A refresh must not reach the public catalogues.
            ("HERMES_CATALOG_PRICES_URL", format!("{}/no-prices", self.model.url())),
            ("HERMES_CATALOG_ABILITIES_URL", format!("{}/no-abilities", self.model.url())),
        ]
    }

    /// Any program, in the project and with [`Hermes::env`] alone. [`Run`] runs it.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        catch_ignored_signals();
        // A search of another PATH would fork this large process, which is slow.
        let program = program.as_ref();
        let mut command = Command::new(if program == "sh" { "/bin/sh".as_ref() } else { program });
        command.arg0(program).env_clear().envs(self.env()).current_dir(&self.project);
        command
    }

    /// `hermes ARGS`, for a test that first adds variables or changes the folder.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(binaries().join("hermes"));
        command.args(args);
        command
    }

    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        self.command(args).run()
    }

    /// Runs `hermes ARGS` in the background.
    pub fn start(&self, args: &[&str]) -> Running {
        self.command(args).start()
    }

    /// What `hermes ARGS --json` prints; it must succeed.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.command(args).arg("--json").run().exits(0).json()
    }

    /// Runs `hermes spawn GOAL`, and returns the subagent's id.
    #[track_caller]
    pub fn spawn(&self, goal: &str) -> String {
        self.json(&["spawn", goal])["subagent_ids"][0].text().to_owned()
    }

    /// Runs `hermes wait ID`, and returns the subagent's entry, whether or not it succeeded.
    #[track_caller]
    pub fn wait(&self, id: &str) -> Value {
        self.run(&["wait", id, "--json"]).json()["results"][0].clone()
    }

    /// A new connection to the daemon, which is started if none runs.
    #[track_caller]
    pub fn rpc(&self) -> Rpc {
        self.try_rpc().unwrap_or_else(|| {
            self.start_daemon();
            self.try_rpc().expect("the daemon started, but its socket does not answer")
        })
    }

    /// A new connection, if a daemon listens.
    pub fn try_rpc(&self) -> Option<Rpc> {
        let env = self.env().into_iter().collect();
        Rpc::connect(&self.socket(), self.project.clone(), env).ok()
    }

    /// The system bus of the programs under test, where nothing listens unless the test starts it.
    pub fn bus(&self) -> PathBuf {
        self.scratch("bus")
    }

    pub fn socket(&self) -> PathBuf {
        self.home.join("run/hermesd.sock")
    }

    #[track_caller]
    pub fn start_daemon(&self) {
        self.run(&["daemon", "start"]).ok();
    }

    #[track_caller]
    pub fn daemon_pid(&self) -> u32 {
        let status = self.json(&["daemon", "status"]);
        status["pid"].as_u64().expect("no daemon runs") as u32
    }

    /// Sends SIGKILL, and returns once the daemon is gone.
    #[track_caller]
    pub fn kill_daemon(&self) {
        let pid = self.daemon_pid();
        send_signal(pid, Signal::SIGKILL);
        wait_gone(pid);
    }

    #[track_caller]
    pub fn crash_and_restart(&self) {
        self.kill_daemon();
        self.start_daemon();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.join("logs/hermesd.log")).unwrap_or_default()
    }

    /// The live processes whose `HOME` is in this fixture: clients, daemons and their commands.
    pub fn processes(&self) -> Vec<u32> {
        let root = self.user_home.parent().unwrap();
        let ours = |variable: &[u8]| {
            let home = variable.strip_prefix(b"HOME=");
            home.is_some_and(|home| Path::new(OsStr::from_bytes(home)).starts_with(root))
        };
        let all = fs::read_dir("/proc").unwrap().flatten();
        all.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(|pid| {
                let env = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
                env.split(|&byte| byte == 0).any(ours) && is_alive(*pid)
            })
            .collect()
    }
}

impl Drop for Hermes {
    fn drop(&mut self) {
        // A process may start another while it is being killed, hence the rounds.
        for _ in 0..200 {
            let left = self.processes();
            if left.is_empty() {
                break;
            }
            left.into_iter().for_each(|pid| send_signal(pid, Signal::SIGKILL));
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        self.supervisor_pid().into_iter().for_each(|pid| send_signal(pid, Signal::SIGKILL));
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(40)..].join("\n");
            eprintln!("--- end of the daemon's log ---\n{tail}");
            self.root.disable_cleanup(std::env::var_os("HERMES_TEST_KEEP").is_some());
        }
    }
}

/// `nohup` and `&` leave signals ignored, and the tests may have been started so. A program
/// inherits that, but starts with the default action for a signal that is caught.
fn catch_ignored_signals() {
    static CAUGHT: Once = Once::new();
    extern "C" fn do_nothing(_: i32) {}
    let catch =
        SigAction::new(SigHandler::Handler(do_nothing), SaFlags::SA_RESTART, SigSet::empty());
    CAUGHT.call_once(|| {
        for signal in [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
            // SAFETY: the handler does nothing, and the other action is the one that was there.
            unsafe {
                let before = sigaction(signal, &catch).unwrap();
                if !matches!(before.handler(), SigHandler::SigIgn) {
                    sigaction(signal, &before).unwrap();
                }
            }
        }
    });
}
