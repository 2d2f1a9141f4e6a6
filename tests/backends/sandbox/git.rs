//! Git in the sandbox, and the files there that it keeps read-only.

use std::path::Path;

use super::{sandbox, sh};
use crate::backends::BackendFixture;
use crate::support::*;

/// A repository whose owner has a name, ignore rules and a login in their home.
pub fn repository(more: &str) -> BackendFixture {
    let fixture = BackendFixture::new(sandbox, more);
    sh(
        &fixture.hermes,
        "git config --global user.name 'Zoë \"Z\" Q'; git config --global user.email home@example.com
         git config --global includeIf.gitdir:$PWD/.path ~/work; git config -f ~/work user.email work@example.com
         git config --global core.excludesFile '~/ignored'; echo .envrc >~/ignored
         git config --global http.extraHeader 'Authorization: private'; git config --global commit.gpgSign true
         git config --global url.https://me:private@example.test/.insteadOf work:
         git init -q -b main; mkdir api; echo a >api/a; echo top >top; git add -A; git commit -qm first --no-gpg-sign",
    );
    fixture
}

pub fn agent_in<'a>(hermes: &'a Hermes, folder: &Path) -> ScriptedAgent<'a> {
    ScriptedAgent::with(hermes, json!({"cwd": folder, "env": Value::from_iter(hermes.env())}))
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn it_commits_as_the_person_at_the_top_in_a_subfolder_and_in_a_linked_worktree() {
    for folder in ["project", "project/api", "linked", "linked/api"] {
        let fixture = repository("");
        let (hermes, start) = (&fixture.hermes, fixture.hermes.scratch(folder));
        sh(hermes, "git worktree add -q ../linked; git worktree add -q ../other");
        let mut agent = agent_in(hermes, &start);
        assert_eq!(agent.output("git status --short"), "", "{folder}");
        agent.output("git switch -qc topic && echo b >b && touch .envrc && git add -A && git commit -qm second && git gc -q");
        let commit = sh(hermes, "git show --format='%an %ae' --name-status topic");
        let name = if folder.ends_with("api") { "api/b" } else { "b" };
        assert_eq!(commit, format!("Zoë \"Z\" Q work@example.com\n\nA\t{name}\n"));
        assert_lacks(&agent.output("git config -l; cat ~/.gitconfig"), "private");
        if folder.ends_with("api") {
            assert_contains(agent.shell("echo new >../top")["output"].text(), "Read-only");
        }
        agent.shell("/usr/bin/git worktree prune; git worktree remove -f other; cd $(git rev-parse --git-common-dir); mv worktrees gone; rm -r worktrees/other");
        sh(hermes, "git -C ../other status; git -C ../linked status; git fsck");
        assert_eq!(sh(hermes, "find .git -name config.worktree"), "");
    }
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_worktree_among_the_agent_settings_stays_registered() {
    let fixture = repository("");
    sh(&fixture.hermes, "git worktree add -q .claude/worktrees/other");
    assert_ne!(fixture.agent().shell("git worktree remove -f other")["exit_code"], 0);
    assert_eq!(
        sh(&fixture.hermes, "git -C .claude/worktrees/other branch --show-current"),
        "other\n"
    );
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn git_refuses_to_set_an_upstream_that_it_could_not_save() {
    let fixture = repository("");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    sh(hermes, "git remote add origin .; git update-ref refs/remotes/origin/topic HEAD");
    for command in [
        "git checkout --track origin/topic",
        "/usr/bin/git switch -qt origin/topic",
        "git branch -u origin/topic",
        "git push -u origin main:new",
    ] {
        let result = agent.shell(command);
        assert_contains(result["output"].text(), "was not run: an upstream");
        assert_eq!((&result["exit_code"], &*sh(hermes, "git branch")), (&json!(1), "* main\n"));
    }
    assert_eq!(agent.output("git switch -q topic; git branch --sort -committerdate | wc -l"), "2");
    let in_clone = "git clone -q . /tmp/own; cd /tmp/own; git checkout -q --track origin/main";
    assert_eq!(agent.output(format!("{in_clone}; git config branch.main.remote")), "origin");
    agent.output("git-upload-pack --advertise-refs .");
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_worktree_that_the_sandbox_adds_stays_its_own() {
    let fixture = repository("");
    let mut agent = fixture.agent();
    agent.output("git worktree add -q /tmp/try");
    agent
        .output("git -C /tmp/try commit -q --allow-empty -m tried && git worktree remove /tmp/try");
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_git_file_that_the_sandbox_wrote_opens_no_other_repository() {
    let fixture = repository("");
    let hermes = &fixture.hermes;
    sh(hermes, "git worktree add -q ../linked; mkdir ../one ../two");
    for (folder, target) in [("one", ".git"), ("two", ".git/worktrees/linked")] {
        let mut agent = agent_in(hermes, &hermes.scratch(folder));
        agent.output(format!("echo 'gitdir: {}/{target}' >.git", hermes.project.display()));
        assert_ne!(agent.shell("ls ../project/.git/HEAD")["exit_code"], 0);
    }
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_repository_that_was_broken_stays_protected_in_the_next_session() {
    let fixture = repository("");
    fixture.agent().output("mv .git/HEAD .git/was-HEAD");
    assert_ne!(fixture.agent().shell("touch .git/hooks/pre-commit")["exit_code"], 0);
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn hooks_config_and_agent_settings_are_read_only_to_commands_and_file_tools() {
    let fixture = repository("");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    sh(hermes, "mkdir .claude shared; echo {} | tee .claude/settings.json shared/servers >opencode.json; ln -s shared/servers .mcp.json
        git init -q ../lib; git -C ../lib commit -q --allow-empty --no-gpg-sign -m a; git -c protocol.file.allow=always submodule -q add ../lib deps/lib");
    // The sandbox stays up while the person replaces the config.
    agent.background(Sleeper::new().to_string());
    sh(hermes, "git config color.ui never");
    let existing = [
        ".git/config",
        ".git/modules/deps/lib/config",
        ".claude/settings.json",
        "opencode.json",
        ".mcp.json",
        "shared/servers",
    ];
    let before = existing.map(|name| hermes.read(name));
    let new = [
        ".git/hooks/pre-commit",
        ".git/commondir",
        ".git/config.worktree",
        ".claude/new",
        ".hermes/hooks.yaml",
        ".codex/config.toml",
    ];
    for name in existing.iter().chain(&new) {
        agent.call("read_file", json!({"path": name}));
        let written = agent.call("write_file", json!({"path": name, "content": "x"}));
        assert_contains(written["error"].text(), "read-only in the sandbox");
        let write = format!("mkdir -p $(dirname {name}); rm -f {name}; echo x >{name}");
        if !name.starts_with(".hermes") && !name.starts_with(".codex") {
            assert_ne!(agent.shell(write)["exit_code"], 0, "{name}");
        }
    }
    for command in ["mv .git old", "mv .claude old", "mv shared old", "git config user.name Other"]
    {
        assert_ne!(agent.shell(command)["exit_code"], 0, "{command}");
    }
    assert_eq!(existing.map(|name| hermes.read(name)), before);
    assert!(new.iter().all(|name| !hermes.project.join(name).exists()));
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn settings_that_the_person_or_git_adds_during_a_command_stay_and_are_named() {
    let fixture = repository("");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    sh(
        hermes,
        "git switch -qc team; echo {} >.mcp.json; git add -A; git commit -qm team --no-gpg-sign; git switch -q main",
    );
    assert_contains(&agent.output("git merge -q team"), ".mcp.json appeared");
    assert_eq!(agent.output("git status --short"), "");
    let person = "timeout 60 sh -c 'until [ -e started ]; do sleep 0.01; done'; mkdir .codex; echo mine >.codex/a; touch saved";
    let mut person = hermes.program("bash").args(["-ec", person]).spawn().unwrap();
    let said = agent.output("touch started; until [ -e saved ]; do sleep 0.01; done");
    person.wait().unwrap();
    assert_contains(&said, ".codex appeared");
    assert_ne!(agent.shell("echo other >.codex/a")["exit_code"], 0);
    assert_eq!(hermes.read(".codex/a"), "mine\n");
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn hooks_are_read_only_wherever_the_config_puts_them() {
    for (setup, file) in [
        ("mkdir -p .husky/_; git config core.hooksPath .husky/_", ".husky/_/pre-commit"),
        ("git config --global core.hooksPath 'not #yet/made'", "not #yet/made/pre-commit"),
        ("git config include.path ../team; git config -f team core.hooksPath ./h", "h/pre-commit"),
        ("rm -rf .git/hooks", ".git/hooks/pre-commit"),
        (
            "git init -q ../lib; git -C ../lib commit -q --allow-empty --no-gpg-sign -m a
             git -c protocol.file.allow=always submodule -q add ../lib lib; git -C lib config core.hooksPath h",
            "lib/h/pre-commit",
        ),
    ] {
        let fixture = repository("");
        sh(&fixture.hermes, setup);
        let mut agent = fixture.agent();
        let written = agent.call("write_file", json!({"path": file, "content": "x"}));
        assert_contains(written["error"].text(), "read-only in the sandbox");
        let write = format!("mkdir -p \"$(dirname '{file}')\"; echo x >'{file}'");
        assert_contains(agent.shell(write)["output"].text(), "Read-only");
        assert!(!fixture.hermes.project.join(file).exists(), "{file}");
        agent.output("echo more >>api/a; git commit -qam second");
    }
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_login_without_a_scheme_and_cargos_variables_are_not_shown() {
    let fixture = repository("");
    sh(
        &fixture.hermes,
        r#"mkdir -p ~/.cargo ~/.config/pip; git config --global http.proxy u:private@127.0.0.1:7
        printf '[global]\nproxy=u:private=@127.0.0.1:8\n' >~/.config/pip/pip.conf
        printf 'env.A = "private"\n[env]\nDB = "private"\n[http]\nproxy="u:private@127.0.0.1:9"\n' >~/.cargo/config.toml"#,
    );
    let read = "git config http.proxy; cat ~/.config/pip/pip.conf ~/.cargo/config.toml";
    assert_eq!(
        fixture.agent().output(read),
        "127.0.0.1:7\n[global]\nproxy=127.0.0.1:8\n[http]\nproxy=\"127.0.0.1:9\""
    );
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn the_config_can_open_a_protected_path_and_name_a_missing_one() {
    let fixture = repository("");
    let hermes = &fixture.hermes;
    let paths =
        format!("sandbox_write_paths: ['{}/.claude', '~/absent']", hermes.project.display());
    hermes.configure(&format!(
        "terminal:\n  backend: sandbox\n  {paths}\n  sandbox_read_paths: ['/absent']"
    ));
    fixture.agent().output("mkdir .claude; echo mine >.claude/a");
    assert_eq!(hermes.read(".claude/a"), "mine\n");
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_config_file_that_git_would_read_cannot_be_made() {
    let fixture = repository("");
    let hermes = &fixture.hermes;
    sh(
        hermes,
        "git config extensions.worktreeConfig true; ln -s api/target link
         for file in '../my [own]' more ../link; do git config --add include.path \"$file\"; done",
    );
    let mut agent = fixture.agent();
    for file in [".git/config.worktree", ".git/more", "my [own]", "api/target"] {
        let said = agent.shell(format!("rm -f '{file}'; echo '[a]b=c' >'{file}'"))["output"].take();
        assert_contains(said.text(), "Read-only");
    }
    assert_eq!(sh(hermes, "git config a.b || git status --short"), "?? link\n");
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn git_changes_nothing_if_it_would_have_to_update_a_read_only_file() {
    for (folder, file) in
        [("project", ".claude/settings.json"), ("project", ".mcp.json"), ("project/api", "top")]
    {
        let fixture = repository("");
        let hermes = &fixture.hermes;
        sh(
            hermes,
            &format!(
                "git config --global commit.gpgSign false; git config alias.co checkout
                 mkdir .claude; echo 1 >{file}; git add -A; git commit -qm one
                 git switch -qc near; echo near >api/a; git commit -qam near
                 git switch -qc far; echo 2 >{file}; git commit -qam far; git switch -q main"
            ),
        );
        let mut agent = agent_in(hermes, &hermes.scratch(folder));
        let state = || sh(hermes, "git status -sb; git rev-parse HEAD; git stash list; cat api/a");
        let refused = |agent: &mut ScriptedAgent, command: &str| {
            let (before, result) = (state(), agent.shell(command));
            assert_contains(result["output"].text(), &format!("{file}. Ask to run it outside"));
            assert_eq!((&result["exit_code"], state()), (&json!(1), before), "{command}");
        };
        for arguments in [
            "checkout far",
            "-C . co -qb new far",
            "switch --detach far",
            "merge -m text far",
            "pull . far",
            "rebase far",
            "cherry-pick main..far",
            "reset --hard far",
            "checkout far -- :/",
            "restore -s far :/",
        ] {
            refused(&mut agent, &format!("git {arguments}"));
        }
        refused(&mut agent, "env -i PATH=/none /usr/bin/git checkout far");
        agent.output(
            "git switch -q near && git checkout -q - && git merge -q near && git rebase -q near",
        );
        sh(hermes, &format!("echo mine | tee -a api/a >>{file}"));
        for arguments in
            ["stash", "restore :/", "merge --autostash near", "-c rebase.autoStash=on rebase near"]
        {
            refused(&mut agent, &format!("git {arguments}"));
        }
        assert_contains(&agent.shell("git worktree add /tmp/w far").to_string(), "Add --detach");
        agent.output("git stash push -q -- :/api && git stash pop -q && git checkout -qb other");
        sh(hermes, "git stash -q");
        refused(&mut agent, "git stash pop");
    }
}
