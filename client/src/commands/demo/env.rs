//! The throw-away home and project, the real commands that run in them, and how these are shown.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use crossterm::style::{StyledContent, Stylize};
use hermes_home::{Home, lock};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::project;
use crate::output;

/// No key, proxy or profile of the person's reaches the demo.
const INHERITED: &[&str] = &["COLORTERM", "COLUMNS", "LANG", "LC_ALL", "NO_COLOR", "PATH", "TERM"];
const READING_TIME: Duration = Duration::from_millis(700);
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(15);

/// The demo's temporary home and project.
pub struct DemoEnv {
    root: TempDir,
    home: Home,
    project: PathBuf,
    hermes: PathBuf,
    interactive: bool,
}

impl DemoEnv {
    pub fn create(model_url: String, interactive: bool) -> Result<Self> {
        let root =
            TempDir::with_prefix("hermes-demo-").context("cannot make a temporary folder")?;
        let path = root.path().canonicalize()?;
        let (home, project) = (Home::at(path.join(".hermes")), path.join("shop"));
        let config = format!("model:\n  default: scripted-demo\n  base_url: {model_url}\n");
        let files = project::FILES.iter().map(|(name, text)| (project.join(name), *text));
        for (file, text) in files.chain([(home.config(), config.as_str())]) {
            std::fs::create_dir_all(file.parent().unwrap_or(&path))
                .and_then(|()| std::fs::write(&file, text))
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
        let hermes = std::env::current_exe().context("cannot find this program's own path")?;
        Ok(Self { root, home, project, hermes, interactive })
    }

    pub async fn start_daemon(&self) -> Result<()> {
        self.run_hidden(&["daemon", "start"]).await.map(drop)
    }

    /// Ends the daemon, whatever state the demo left it in, and removes all files.
    pub async fn clean_up(self) -> Result<()> {
        if lock::holder(&self.home).is_some() {
            for arguments in [["stop", "--all"], ["daemon", "stop"]] {
                _ = tokio::time::timeout(CLEANUP_TIMEOUT, self.run_hidden(&arguments)).await;
            }
        }
        if let Some(holder) = lock::holder(&self.home).filter(|holder| holder.pid > 1) {
            _ = kill(Pid::from_raw(holder.pid.cast_signed()), Signal::SIGKILL);
        }
        let path = self.root.path().to_owned();
        self.root.close().with_context(|| format!("cannot remove {}", path.display()))
    }

    pub fn title(&self, text: &str) {
        self.print(text.bold());
    }

    pub async fn narrate(&self, text: &str) {
        self.pause().await;
        outln!();
        text.lines().for_each(|line| self.print(format!("# {line}").cyan()));
    }

    pub async fn pause(&self) {
        if self.interactive {
            tokio::time::sleep(READING_TIME).await;
        }
    }

    /// Shows `hermes ARGUMENTS` and starts it on this terminal.
    pub async fn start(&self, arguments: &[&str]) -> Result<Child> {
        let words: Vec<_> = arguments.iter().map(|word| quoted(word)).collect();
        self.prompt(&format!("hermes {}", words.join(" "))).await;
        self.command(arguments).spawn().context("cannot run `hermes`")
    }

    pub async fn run(&self, arguments: &[&str], expected_code: i32) -> Result<()> {
        let status = self.start(arguments).await?.wait().await?;
        ensure!(status.code() == Some(expected_code), "`hermes {}`: {status}", arguments[0]);
        Ok(())
    }

    /// Shows a file of the project, and returns it.
    pub async fn cat(&self, name: &str) -> Result<String> {
        self.prompt(&format!("cat {name}")).await;
        let text = self.read(name)?;
        outln!("{}", text.trim_end());
        Ok(text)
    }

    pub fn read(&self, name: &str) -> Result<String> {
        std::fs::read_to_string(self.project.join(name))
            .with_context(|| format!("cannot read {name}"))
    }

    /// Runs `hermes ARGUMENTS` unseen and out of the reach of Ctrl-C, and returns its output.
    pub async fn run_hidden(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        let output = self.command(arguments).process_group(0).output().await?;
        let error_output = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "`hermes {}`: {}",
            arguments.join(" "),
            error_output.trim()
        );
        Ok(output.stdout)
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
        let mut command = Command::new(&self.hermes);
        command.args(arguments).current_dir(&self.project).stdin(Stdio::null()).kill_on_drop(true);
        command.env_clear().envs(inherited);
        command.env("HOME", self.project.with_file_name("")).env("HERMES_HOME", self.home.path());
        command
    }

    async fn prompt(&self, command: &str) {
        self.print(format!("$ {command}").bold());
        if self.interactive {
            tokio::time::sleep(READING_TIME / 2).await;
        }
    }

    fn print(&self, line: StyledContent<impl std::fmt::Display>) {
        if self.interactive && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) {
            output::raw(format!("{line}\n"));
        } else {
            outln!("{}", line.content());
        }
    }
}

fn quoted(word: &str) -> String {
    if word.contains(' ') { format!("\"{word}\"") } else { word.to_owned() }
}
