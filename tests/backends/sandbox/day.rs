//! A day's steps in the sandbox with the real git, cargo, pip and npm, and no config for any of them.

use std::fs::File;
use std::process::Stdio;

use super::sh;
use crate::backends::{component, path_with};
use crate::changes::files;
use crate::support::*;

/// The person has set up each package manager, and has used the package `one` with it.
const PERSON: &str = r#"mkdir -p ~/.cargo ~/.config/pip ~/.config/git src
    printf '[source.crates-io]\nreplace-with = "work"\n[registries.work]\nindex = "sparse+http://HOST/cargo/"\ntoken = "private"\n' >~/.cargo/config.toml
    printf '[registry]\ntoken = "private"\n' >~/.cargo/credentials.toml
    printf 'registry=http://HOST/npm/\r\n//HOST/npm/:_authToken=private\r\naudit=false\r\nupdate-notifier=false\r\n' >~/.npmrc
    printf '[global]\nindex-url = http://me:private@HOST/pip/\ntrusted-host = HOST\ndisable-pip-version-check = true\n' >~/.config/pip/pip.conf
    git config --global user.name Me; git config --global user.email me@example.com; echo .envrc >~/.config/git/ignore
    printf '[package]\nname = "app"\nedition = "2021"\n[dependencies]\none = "1"\n' >Cargo.toml
    echo 'fn main() { println!("{}", one::NAME) }' >src/main.rs; echo '{"name": "app"}' >package.json
    cargo fetch -q; npm install --silent one; python3 -m venv .venv; .venv/bin/pip download -q -d ~/wheels one
    rm -r node_modules; printf 'target\nnode_modules\n.venv\n' >.gitignore; touch .envrc
    git init -q -b main; git add -A; git commit -qm first
    git init -q --bare ~/remote.git; git remote add origin ~/remote.git; git push -q origin main main:topic"#;

/// Each step with its output.
const STEPS: &[(&str, &str)] = &[
    ("git status --short; git switch -q topic; git branch --show-current", "topic"),
    ("cargo run -q --offline", "one"),
    ("npm ci --offline --silent; node -p 'require(\"one\")'", "one"),
    (". .venv/bin/activate; pip install -q one; python -c 'import one; print(one.NAME)'", "one"),
    ("cargo add -q two; sed -i s/one::/two::/ src/main.rs; cargo run -q", "two"),
    ("npm install --silent two; node -p 'require(\"two\")'", "two"),
    ("pip install -q two; python -c 'import two; print(two.NAME)'", "two"),
    (
        "git stash -q -u; git stash pop -q; git add -A; git commit -qm second; git log -1 --format=%an",
        "Me",
    ),
    ("git rebase -q main; git tag v1; git gc -q; git ls-files .envrc", ""),
    ("grep -rsl private ~/.[cgn]*; env | grep private; echo none", "none"),
    // A later sandbox has what this one fetched.
    ("rm -r target node_modules; cargo run -q --offline; npm ci --offline --silent", "two"),
];

const REFUSED: &[&str] = &[
    "echo x >~/report.md",
    "echo x >>~/.bashrc",
    "git config --global user.name Other",
    "npm config set registry http://127.0.0.1:1",
    "cargo install -q --debug --path .",
    "git push -q origin topic",
];

#[test]
#[ignore = "needs bubblewrap, cargo, npm and pip: packaging/components/sandbox.sh"]
fn git_and_package_managers_work_with_the_persons_settings_and_caches_and_spoil_neither() {
    let config = "terminal:\n  backend: sandbox\ncommand_allowlist: [git-stash, recursive-delete, \
        bulk-delete, startup-file, 'leave-sandbox: git push*']";
    let hermes = Hermes::with_config(config, scripted_calls);
    let log = hermes.scratch("requests");
    let mut server = hermes.program("python3");
    server.args(["-c", include_str!("registries.py")]).stdin(Stdio::null());
    let mut server = server.stdout(File::create(&log).unwrap()).spawn().unwrap();
    eventually("the registries", || hermes.read(&log).contains('\n'));
    let host = format!("127.0.0.1:{}", hermes.read(&log).trim());
    let path = path_with(&hermes, component("HERMES_TEST_RUST").as_ref());
    sh(&hermes, &format!("PATH={}; {}", path.1, PERSON.replace("HOST", &host)));
    let persons = || [".cargo", ".npm", ".cache"].map(|name| files(&hermes.user_home.join(name)));
    let (before, earlier_requests) = (persons(), hermes.read(&log).len());

    let extra = ("PIP_EXTRA_INDEX_URL", format!("http://private@{host}/more/"));
    let env = [path, extra];
    let mut agent = ScriptedAgent::with_env(&hermes, &env);
    for (command, output) in STEPS {
        assert_eq!(agent.output(command), *output, "{command}");
    }
    for command in REFUSED {
        assert!(agent.shell(command)["exit_code"].as_i64() > Some(0), "{command}");
    }
    let push = json!({"command": "git push -q origin topic", "leave_sandbox": "to publish"});
    assert_eq!(agent.call("terminal", push)["exit_code"], 0);
    assert_eq!(sh(&hermes, "git -C ~/remote.git log -1 --format=%s topic"), "second\n");

    agent.output("npm cache clean --force --silent; pip cache purge; rm -r ~/.cargo/registry/*");
    let mut next = ScriptedAgent::with_env(&hermes, &env);
    next.output("git switch -q main; cargo fetch --offline; npm ci --offline");
    assert!(persons() == before, "a cache of the person's has changed");
    let requests = &hermes.read(&log)[earlier_requests..];
    assert!(requests.lines().all(|line| line.ends_with(' ')), "a login was sent: {requests}");
    assert_contains(requests, "/more/two/");
    for download in ["/crates/NAME/", "/npm/NAME.tgz", "/wheels/NAME-"] {
        let count = |name| requests.matches(&download.replace("NAME", name)).count();
        assert_eq!([count("one"), count("two")], [0, 1], "{download}: {requests}");
    }
    server.kill().and_then(|()| server.wait()).unwrap();
}
