//! Agents' edits, a person's edits, merges, undos, renames and kills in a seeded order. No text that
//! the person saved may be lost.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;

use super::*;

const FILES: [&str; 4] = ["a.txt", "src/b.txt", "untracked.txt", ".env"];

struct Simulation {
    hermes: Hermes,
    random: fastrand::Rng,
    profile: String,
    /// Each line that the person has saved.
    saved: Vec<String>,
    subagents: Vec<String>,
    /// The changes that `undo` has printed as those to undo it with.
    named: Vec<String>,
    count: usize,
}

impl Simulation {
    fn run(&self, args: &[&str]) -> Output {
        self.hermes.run(&[&["-p", &self.profile], args].concat())
    }

    fn word(&mut self, author: &str) -> String {
        self.count += 1;
        format!("{author}-{}-", self.count)
    }

    fn file(&mut self) -> &'static str {
        FILES[self.random.usize(..FILES.len())]
    }

    /// Appends, so that the person never overwrites a text of their own.
    fn person_edits(&mut self) {
        let line = self.word("person");
        let file =
            if self.random.u8(..4) == 0 { format!("{line}.txt") } else { self.file().into() };
        sh(&self.hermes, &format!("mkdir -p src; echo {line} >>{file}"));
        self.saved.push(line);
    }

    /// No call means to delete a text, so whatever is lost is lost by Hermes.
    fn spawn(&mut self) {
        let (worktree, mut calls) = (self.random.bool(), Vec::new());
        for _ in 0..self.random.usize(1..4) {
            let (file, word) = (self.file(), self.word("agent"));
            calls.push(match self.random.u8(..4) {
                0 => ("read_file", json!({"path": file})),
                1 => shell(format!("mkdir -p src; echo {word} >>{file}")),
                2 => shell(format!("python3 -c 'open(\"{word}\", \"w\")'; sleep 0.05")),
                _ => ("patch", json!({"path": file, "old_string": "line", "new_string": format!("{word}\nline")})),
            });
        }
        let goal = calls_prompt(&calls);
        let spawned = self.run(
            &[&["spawn", "--json", &goal][..], if worktree { &["--worktree"] } else { &[] }]
                .concat(),
        );
        self.subagents.push(spawned.exits(0).json()["subagent_ids"][0].text().into());
    }

    /// The person may save while it runs, and the daemon may die.
    fn merge_or_undo(&mut self, verb: &str) {
        let Some(id) = self.random.choice(&self.subagents).cloned() else { return };
        let running = self.hermes.start(&["-p", &self.profile, verb, &id, "--json"]);
        match self.random.u8(..5) {
            0 | 1 => self.person_edits(),
            2 => self.kill(),
            _ => {}
        }
        let printed: Value = serde_json::from_str(&running.finish().stdout).unwrap_or_default();
        self.named.extend(printed["change_id"].as_str().map(String::from));
    }

    fn kill(&mut self) {
        let status: Value = serde_json::from_str(&self.run(&["daemon", "status", "--json"]).stdout)
            .unwrap_or_default();
        if let Some(pid) = status["pid"].as_u64() {
            send_signal(pid as u32, Signal::SIGKILL);
            wait_gone(pid as u32);
        }
    }

    fn rename(&mut self) {
        let new = self.word("name") + "x";
        self.hermes.run(&["profile", "rename", &self.profile, &new, "-y"]).ok();
        self.profile = new;
        self.run(&["daemon", "start"]).ok();
    }

    fn lines_in_tree(&self) -> BTreeSet<String> {
        let texts = files(&self.hermes.project)
            .into_values()
            .map(|(_, bytes)| String::from_utf8(bytes).unwrap());
        texts.flat_map(|text| Vec::from_iter(text.lines().map(String::from))).collect()
    }
}

fn nothing_saved_is_lost(seed: u64) {
    let hermes = repository("mkdir src; echo line | tee a.txt >src/b.txt; echo .env >.gitignore");
    sh(&hermes, "echo line | tee untracked.txt >.env; hermes profile create first --clone");
    let (saved, subagents, named) = Default::default();
    let mut world = Simulation {
        hermes,
        random: fastrand::Rng::with_seed(seed),
        profile: "first".into(),
        saved,
        subagents,
        named,
        count: 0,
    };
    for _ in 0..setting("HERMES_TEST_STEPS", 60) {
        match world.random.u8(..20) {
            0..6 => world.person_edits(),
            6..11 => world.spawn(),
            11..14 => world.merge_or_undo("merge"),
            14..18 => world.merge_or_undo("undo"),
            18 => world.kill(),
            _ => world.rename(),
        }
    }
    for id in &world.subagents {
        assert_eq!(
            world.run(&["wait", id, "--json"]).json()["results"][0]["status"],
            "completed",
            "seed {seed}"
        );
    }
    let mut found = world.lines_in_tree();
    for change in world.named.iter().rev() {
        if !world.saved.iter().all(|line| found.contains(line)) {
            world.run(&["undo", change, "--force"]);
            found.extend(world.lines_in_tree());
        }
    }
    let lost = Vec::from_iter(world.saved.iter().filter(|line| !found.contains(*line)));
    assert!(lost.is_empty(), "seed {seed} lost {lost:?}");
}

#[test]
fn every_text_that_a_person_saved_is_in_their_tree_or_can_be_had_back() {
    let first = setting("HERMES_TEST_SEED", 1);
    (first..first + setting("HERMES_TEST_SEEDS", 2)).for_each(nothing_saved_is_lost);
}
