//! One suite that every backend passes, and a file for what is special to each.
//!
//! A backend joins with a function that makes a [`BackendTarget`], and
//! `conformance!(that_function)`. Its commands must run on this machine, in whatever container,
//! since the suite watches them.

/// Makes a test of each case in `conformance.rs`. Attributes, such as `#[ignore]`, go on all.
macro_rules! conformance {
    ($(#[$attribute:meta])* $target:ident) => {
        conformance!(@cases [$(#[$attribute])*] $target:
            a_command_gives_its_output_and_exit_code
            a_write_destroys_nothing_unseen
            each_agent_keeps_its_own_directory_and_exports
            odd_names_and_values_arrive_unchanged
            a_command_is_not_run_once_its_directory_is_gone
            a_child_that_holds_the_output_does_not_hold_the_call
            a_timeout_ends_the_command_where_it_runs
            a_stop_ends_a_subagents_processes_and_no_siblings
            a_crash_leaves_no_process_and_runs_nothing_twice
            a_background_process_takes_input_and_is_controlled
            file_tools_and_commands_see_the_same_files
            searches_mean_the_same_everywhere
            long_output_is_saved_where_file_tools_can_read_it
            only_listed_secrets_reach_a_command_and_keys_never_do
            skills_and_credential_files_appear_under_hermes_home
            the_host_is_out_of_reach
            a_lost_machine_is_replaced_and_the_model_is_told
            an_idle_machine_is_removed
            a_machine_that_a_crash_left_is_removed
        );

        #[test]
        #[ignore = "a measurement; run it with --no-capture"]
        fn step_cost() {
            $crate::backends::cost::measure($target);
        }
    };
    (@cases $attributes:tt $target:ident: $($case:ident)*) => {
        $(conformance!(@case $attributes $target $case);)*
    };
    (@case [$($attribute:tt)*] $target:ident $case:ident) => {
        #[test]
        $($attribute)*
        fn $case() {
            $crate::backends::conformance::$case($target);
        }
    };
}

mod cloud;
mod conformance;
mod cost;
mod docker;
mod fake_docker;
mod kubernetes;
mod sandbox;
mod singularity;
mod ssh;

use crate::support::*;

/// How to use one backend, and how to look at it from outside.
#[derive(Default)]
pub struct BackendTarget {
    /// Lines of the config's `terminal:` block, without their indentation.
    pub config: String,
    /// What the user's shell has besides the fixture's variables.
    pub env: Vec<(&'static str, String)>,
    /// The abilities that the backend lacks: any of `streaming`, `upload` and `input`.
    pub lacks: &'static [&'static str],
    /// Its files are this machine's, as with an sshd on loopback or a fake of a cloud.
    pub sees_the_host: bool,
    /// The backend's containers or sandboxes, if it creates any.
    pub machines: Option<Box<dyn Machines>>,
    /// Keeps a server alive for as long as the test runs.
    pub _server: Option<Box<dyn std::any::Any>>,
}

/// The containers, pods or sandboxes that a backend creates, seen from outside.
pub trait Machines {
    /// Counts the machines that belong to this fixture.
    fn count(&self) -> usize;

    /// Destroys them all, without telling the daemon.
    fn destroy(&self);
}

/// Prepares a backend for a fixture.
pub type TargetSetup = fn(&Hermes) -> BackendTarget;

/// A fixture that uses a backend.
pub struct BackendFixture {
    pub hermes: Hermes,
    pub target: BackendTarget,
}

impl BackendFixture {
    /// `more` adds lines to the `terminal:` block.
    pub fn new(setup: TargetSetup, more: &str) -> Self {
        let hermes = Hermes::unconfigured(scripted_calls);
        let target = setup(&hermes);
        let lines = target.config.lines().chain(more.lines());
        let terminal: String = lines.map(|line| format!("  {line}\n")).collect();
        hermes.configure(&format!(
            "  context_length: 10000000\napprovals:\n  mode: 'off'\ndelegation:\n  max_concurrent_children: 12\n\
             terminal:\n  daemon_term_grace_seconds: 0.3\n{terminal}"
        ));
        Self { hermes, target }
    }

    pub fn agent(&self) -> ScriptedAgent<'_> {
        ScriptedAgent::with_env(&self.hermes, &self.target.env)
    }

    /// What `hermes -z` says as it refuses to start.
    #[track_caller]
    pub fn refusal(&self) -> String {
        let mut command = self.hermes.command(&["-z", &calls_prompt(&[shell("touch ran")])]);
        let said = command.envs(self.target.env.clone()).run().exits(1).stderr;
        assert!(self.hermes.model.requests().is_empty());
        said
    }

    pub fn lacks(&self, ability: &str) -> bool {
        self.target.lacks.contains(&ability)
    }
}

impl Drop for BackendFixture {
    fn drop(&mut self) {
        if self.hermes.try_rpc().is_some() {
            self.hermes.run(&["daemon", "stop"]);
        }
        let Some(machines) = &self.target.machines else { return };
        if std::thread::panicking() {
            machines.destroy();
        } else {
            eventually("`daemon stop` to remove every machine", || machines.count() == 0);
        }
    }
}

/// A variable that a script in `packaging/components` sets.
#[track_caller]
pub fn component(name: &str) -> String {
    let Ok(value) = std::env::var(name) else {
        panic!("{name} is not set; see packaging/components")
    };
    value
}

/// The fixture's `PATH` with a folder in front.
pub fn path_with(hermes: &Hermes, folder: &std::path::Path) -> (&'static str, String) {
    let path = hermes.env().into_iter().find(|(name, _)| *name == "PATH").unwrap().1;
    ("PATH", format!("{}:{path}", folder.display()))
}

/// Puts a shell script on the `PATH` that it returns.
pub fn install(hermes: &Hermes, name: &str, script: &str) -> (&'static str, String) {
    let folder = hermes.scratch("bin");
    std::fs::create_dir_all(&folder).unwrap();
    // Another process writes it, since an inherited descriptor of ours could keep the file busy.
    let write = r#"cat >"$0" && chmod +x "$0""#;
    let mut writer = hermes.program("sh");
    writer
        .args(["-c", write])
        .arg(folder.join(name))
        .run_with_input(format!("#!/bin/sh\n{script}"))
        .ok();
    path_with(hermes, &folder)
}

mod local {
    use super::*;

    fn local(_: &Hermes) -> BackendTarget {
        BackendTarget {
            config: "backend: local".into(),
            sees_the_host: true,
            ..BackendTarget::default()
        }
    }

    conformance!(local);
}

#[test]
fn an_unknown_or_unconfigured_backend_is_an_error_that_names_the_fix() {
    let fixture = BackendFixture::new(|_| BackendTarget::default(), "backend: dokcer");
    assert_contains(
        &fixture.refusal(),
        "`dokcer` is not a backend; set terminal.backend to one of",
    );
    let fixture = BackendFixture::new(|_| BackendTarget::default(), "backend: ssh");
    assert_contains(&fixture.refusal(), "hermes config set terminal.ssh_host");
    let nothing_installed = |_: &Hermes| BackendTarget {
        env: vec![("PATH", "/nowhere".into())],
        ..BackendTarget::default()
    };
    for (backend, program) in [
        ("docker", "docker"),
        ("sandbox", "bwrap"),
        ("singularity", "apptainer"),
        ("kubernetes", "kubectl"),
    ] {
        let fixture = BackendFixture::new(nothing_installed, &format!("backend: {backend}"));
        assert_contains(&fixture.refusal(), &format!("the {backend} backend needs `{program}`"));
    }
}

#[test]
fn config_check_and_set_know_the_same_backends_as_the_daemon() {
    let fixture = BackendFixture::new(|_| BackendTarget::default(), "backend: dokcer");
    let hermes = &fixture.hermes;
    let report = hermes.run(&["config", "check", "--json"]).exits(1).json();
    assert_eq!(report["findings"].column("key"), ["terminal.backend"]);
    let message = report["findings"][0]["message"].text();
    assert_contains(&fixture.refusal(), message);
    let said = hermes.run(&["config", "set", "terminal.backend", "sandbx"]).fails(1);
    assert_contains(&said, "`sandbx` is not a backend");
    for name in fixture.refusal().trim_end().rsplit_once("one of ").unwrap().1.split(", ") {
        hermes.run(&["config", "set", "terminal.backend", name]).ok();
        hermes.run(&["config", "check"]).ok();
    }
}

#[test]
fn the_config_wins_over_a_stale_variable() {
    let stale = |_: &Hermes| BackendTarget {
        env: vec![("TERMINAL_ENV", "ssh".into())],
        ..BackendTarget::default()
    };
    assert_eq!(BackendFixture::new(stale, "backend: local").agent().output("echo here"), "here");
    assert_contains(&BackendFixture::new(stale, "").refusal(), "the ssh backend has no host");
}
