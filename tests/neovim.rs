//! The plugin in a headless Neovim: keys are typed into it, and its buffers read back.

use std::path::PathBuf;

use crate::support::*;

struct Neovim<'a> {
    hermes: &'a Hermes,
    program: String,
    address: PathBuf,
    process: Running,
}

impl<'a> Neovim<'a> {
    fn start(hermes: &'a Hermes) -> Self {
        let program = std::env::var("TEST_NVIM").expect("TEST_NVIM");
        // The plugin is copied, since making the help tags writes into it.
        let (plugin, address) = (hermes.scratch("plugin"), hermes.scratch("nvim.sock"));
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/nvim");
        hermes.program("cp").args(["-r", source]).arg(&plugin).run().ok();
        let setup = format!("set runtimepath+={} columns=200", plugin.display());
        let mut command = hermes.program(&program);
        command.args(["--clean", "--headless", "-n", "--cmd", &setup, "--listen"]).arg(&address);
        let neovim = Self { hermes, program, process: command.start(), address };
        eventually("Neovim to listen", || neovim.address.exists());
        neovim.wait("v:vim_did_enter", "1");
        neovim
    }

    fn remote(&self, how: &str, what: &str) -> String {
        let mut command = self.hermes.program(&self.program);
        command.args(["--clean", "--headless", "--server"]).arg(&self.address);
        command.args([how, what]).run().ok()
    }

    fn press(&self, keys: &str) {
        self.remote("--remote-send", keys);
    }

    /// Waits until the expression's value holds `text`, and returns that value.
    #[track_caller]
    fn wait(&self, expression: &str, text: &str) -> String {
        let end = std::time::Instant::now() + deadline();
        loop {
            let value = self.remote("--remote-expr", expression);
            let printed = self.process.printed();
            assert_lacks(&printed, ".lua:");
            if value.contains(text) {
                return value;
            }
            assert!(std::time::Instant::now() < end, "no {text:?} in:\n{value}\n{printed}");
            std::thread::sleep(std::time::Duration::from_millis(25));
        }
    }

    /// Waits until the current buffer shows the text.
    #[track_caller]
    fn shows(&self, text: &str) -> String {
        self.wait(r#"join(getline(1, '$'), "\n")"#, text)
    }

    #[track_caller]
    fn status_is(&self, text: &str) {
        self.wait("'[' . v:lua.require'hermes'.status() . ']'", &format!("[{text}]"));
    }

    /// Puts the cursor on the agent's row, and presses the keys there.
    fn press_on(&self, id: &str, keys: &str) {
        self.shows(id);
        self.press(&format!("gg/{id}<CR>{keys}"));
    }
}

/// Every agent waits at the latch, and then reports.
fn held(latch: &Latch) -> Hermes {
    let command = latch.command();
    Hermes::new(move |request| match request.step() {
        0 => Reply::shell(format!("echo begun; {command}")),
        _ => Reply::text("all \x1b[2Jdone"),
    })
}

#[test]
#[ignore = "needs Neovim; run packaging/components/neovim.sh"]
fn it_spawns_from_a_selection_steers_follows_and_stops() {
    let latch = Latch::new();
    let hermes = held(&latch);
    hermes.write("a.py", b"one\ntwo \xff\0```\nthree\nfour\n");
    let neovim = Neovim::start(&hermes);
    neovim.status_is("");
    neovim.press(":edit ++bin a.py<CR>jVj:HermesSpawn explain 100% | this<CR>");
    latch.wait_reached(1);
    let sent = hermes.model.last("explain 100% | this").body.to_string();
    assert_contains(&sent, &format!("Lines 2 to 3 of {}/a.py:", hermes.project.display()));
    assert_contains(&sent, "````python\\ntwo \u{fffd}\\u0000```\\nthree\\n````");
    let first = hermes.json(&["list"])["subagents"][0]["subagent_id"].text().to_owned();
    let second = hermes.spawn("from a\nterminal");
    let command = latch.wait_reached(2)[1];
    neovim.status_is("hermes: 2 agents");

    neovim.press(":Hermes<CR>");
    neovim.shows(&format!("└─ ● {second} from a terminal  running: terminal: echo begun"));
    neovim.press_on(&second, "xn<CR>");
    neovim.press_on(&second, "xy<CR>");
    neovim.shows(&format!("■ {second}"));
    wait_gone(command);
    neovim.press_on(&first, "smind the gap<CR><CR>");
    neovim.shows("steer: mind the gap");
    latch.open();
    assert_contains(&neovim.shows("completed"), "says: all ␛[2Jdone");
    assert_eq!(hermes.model.last("explain").times_told("mind the gap"), 1);
    neovim.status_is("");
    neovim.press(":Hermes<CR>c");
    neovim.shows("No subagent is running");
    neovim.press(":HermesStop sa-none<CR>");
    neovim.process.wait_for("unknown id `sa-none`");
}

#[test]
#[ignore = "needs Neovim; run packaging/components/neovim.sh"]
fn a_command_is_shown_whole_before_it_can_be_allowed_and_a_question_is_answered() {
    let hermes = Hermes::new(scripted_calls);
    hermes.write("build/a", "");
    let long = format!("rm -r build # \u{202e}\x1b{}", "\ntrue".repeat(60));
    let child = hermes.spawn(&calls_prompt(&[shell(long)]));
    let neovim = Neovim::start(&hermes);
    neovim.status_is("hermes: 1 agent, 1 needs you");
    neovim.press(":Hermes<CR>");
    neovim.press_on(&child, "a");
    neovim.shows("│ rm -r build # <U+202E>␛\n│ true");
    neovim.press("y");
    neovim.process.wait_for("scroll to the end");
    assert!(hermes.project.join("build").exists());
    neovim.press("Gy");
    assert_eq!(hermes.wait(&child)["status"], "completed");
    assert!(!hermes.project.join("build").exists());

    let mut root = ScriptedAgent::new(&hermes);
    root.begin(("clarify", json!({"question": "Which?", "choices": ["red", "blue"]})));
    neovim.shows("needs you: Which?");
    neovim.press(":HermesApprove<CR>");
    neovim.shows("2  blue");
    neovim.press("2");
    assert_eq!(root.finish()["user_response"], "blue");
}

#[test]
#[ignore = "needs Neovim; run packaging/components/neovim.sh"]
fn it_revives_its_own_profile_after_a_crash_and_leaves_a_stopped_daemon_alone() {
    let gate = Gate::new();
    let waits = gate.clone();
    let hermes = Hermes::new(move |_| Reply::text("finished").after(&waits));
    hermes.run(&["profile", "create", "work", "--clone"]).ok();
    let child = hermes.spawn("carry on");
    gate.wait_reached(1);
    let neovim = Neovim::start(&hermes);
    neovim.status_is("hermes: 1 agent");
    neovim.press(&format!(":HermesLog {}<CR>", &child[..6]));
    neovim.shows("goal: carry on");

    let daemon = hermes.daemon_pid();
    hermes.run(&["profile", "use", "work"]).ok();
    send_signal(daemon, nix::sys::signal::Signal::SIGKILL);
    gate.wait_reached(2);
    assert_eq!(hermes.run(&["daemon", "status", "--json"]).json()["running"], false);
    hermes.run(&["profile", "use", "default"]).ok();
    neovim.status_is("hermes: 1 agent");

    hermes.run(&["daemon", "stop"]).ok();
    neovim.status_is("hermes: offline");
    neovim.wait("luaeval('require(\"hermes.daemon\").problem')", "no daemon runs");
    assert!(hermes.try_rpc().is_none());
    gate.open();
    hermes.start_daemon();
    let transcript = neovim.shows("completed");
    assert_eq!(["goal:", "says: finished"].map(|line| transcript.matches(line).count()), [1, 1]);
    neovim.status_is("");
}

#[test]
#[ignore = "needs Neovim; run packaging/components/neovim.sh"]
fn checkhealth_names_what_is_wrong_and_the_help_opens() {
    let hermes = Hermes::new(scripted_calls);
    let neovim = Neovim::start(&hermes);
    neovim.press(":lua require('hermes').setup({command = 'missing'})<CR>:checkhealth hermes<CR>");
    neovim.shows("cannot run `missing`");
    neovim.press(":lua require('hermes').setup({command = 'hermes'})<CR>:checkhealth hermes<CR>");
    neovim.shows("no daemon runs");
    hermes.start_daemon();
    neovim.press(":checkhealth hermes<CR>");
    neovim.shows("the daemon answers");
    neovim.press(&format!(":helptags {}/doc<CR>", hermes.scratch("plugin").display()));
    neovim.press(":help :HermesSpawn<CR>");
    neovim.wait("getline('.')", "*:HermesSpawn*");
}
