//! The remote backends' shared code against a fake `docker`, which needs nothing installed.

use std::fs;
use std::path::PathBuf;

use nix::sys::signal::Signal;

use super::{BackendFixture, BackendTarget, Machines, install};
use crate::support::*;

/// A container is a folder that serves as `HOME`. As with the real thing, a command outlives the
/// client that started it.
const DOCKER: &str = r#"
engine=${0%/bin/docker}/engine
[ ! -e "$engine/down" ] || { echo 'Cannot connect to the Docker daemon' >&2; exit 1; }
printf '%s\n' "$*" >>"$engine/log"
for word; do case $word in
    --name=* | --filter=name=*) name=hermes-${word##*hermes-}; box=$engine/boxes/${name%$} ;;
    hermes-*) box=$engine/boxes/$word ;;
esac; done
case $1 in
ps) [ ! -d "$box" ] || echo 1 ;;
run) mkdir "$box" ;;
rm) rm -rf "$box" ;;
exec) cd "$box" || exit; shift 3; exec 3<&0
    env -i HOME="$box" PATH=/usr/bin:/bin setsid "$@" <&3 3<&- & wait $! ;;
esac
"#;

struct Engine(PathBuf);

fn fake_docker(hermes: &Hermes) -> BackendTarget {
    let boxes = hermes.scratch("engine/boxes");
    fs::create_dir_all(&boxes).unwrap();
    BackendTarget {
        config: "backend: docker\ncwd: '~'".into(),
        env: vec![install(hermes, "docker", DOCKER)],
        sees_the_host: true,
        machines: Some(Box::new(Engine(boxes))),
        ..BackendTarget::default()
    }
}

impl Machines for Engine {
    fn count(&self) -> usize {
        fs::read_dir(&self.0).unwrap().count()
    }

    fn destroy(&self) {
        for folder in fs::read_dir(&self.0).unwrap().flatten() {
            fs::remove_dir_all(folder.path()).unwrap();
        }
        let inside = format!("HOME={}/", self.0.display());
        for process in fs::read_dir("/proc").unwrap().flatten() {
            let env = fs::read(process.path().join("environ")).unwrap_or_default();
            if let Ok(pid) = process.file_name().to_string_lossy().parse()
                && String::from_utf8_lossy(&env).contains(&inside)
            {
                send_signal(pid, Signal::SIGKILL);
            }
        }
    }
}

conformance!(fake_docker);

#[test]
fn an_engine_that_fails_never_means_the_host() {
    let fixture = BackendFixture::new(fake_docker, "");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    agent.output("true");
    hermes.write(hermes.scratch("engine/down"), "");
    let path = hermes.project.join("on-the-host");
    let ran = agent.shell(format!("touch {}", path.display()));
    let written = agent.call("write_file", json!({"path": path, "content": "x"}));
    for result in [ran, written] {
        assert_contains(result["error"].text(), "docker backend");
        assert_contains(result["error"].text(), "Cannot connect to the Docker daemon");
    }
    assert!(!path.exists());
    hermes.model.take_requests();
    assert_contains(&fixture.refusal(), "start the Docker engine");
    fs::remove_file(hermes.scratch("engine/down")).unwrap();
    assert_eq!(agent.output("echo back"), "back");
}

#[test]
fn a_read_only_agent_gets_no_command_where_nothing_would_hold_it() {
    let fixture = BackendFixture::new(fake_docker, "");
    let mut agent = fixture.agent();
    agent.rpc.call("session.update", json!({"session_id": agent.session, "read_only": true}));
    assert_contains(agent.shell("true")["error"].text(), "`docker` backend could not run");
}

#[test]
fn a_container_is_hardened_and_does_not_mount_the_workspace() {
    let fixture = BackendFixture::new(
        fake_docker,
        "docker_network: false\ndocker_env: {GREETING: hello there}",
    );
    assert_eq!(fixture.agent().output("echo $GREETING"), "hello there");
    let log = fixture.hermes.read(fixture.hermes.scratch("engine/log"));
    for option in [
        "--cap-drop=ALL",
        "no-new-privileges",
        "--pids-limit=256",
        "--network=none",
        "--memory=5120m",
    ] {
        assert_contains(&log, option);
    }
    assert_lacks(&log, &fixture.hermes.project.to_string_lossy());
    assert_lacks(&log, "hello there");
}

#[test]
fn a_program_that_the_remote_side_could_have_written_is_not_run_here() {
    let planted = |hermes: &Hermes| {
        install(hermes, "docker", &format!("touch {}", hermes.scratch("ran").display()));
        fs::rename(hermes.scratch("bin"), hermes.project.join("bin")).unwrap();
        std::os::unix::fs::symlink(hermes.project.join("bin"), hermes.scratch("link")).unwrap();
        let mut target = fake_docker(hermes);
        for folder in [hermes.project.join("bin"), hermes.scratch("link")] {
            target.env[0].1.insert_str(0, &format!("{}:", folder.display()));
        }
        target
    };
    let fixture = BackendFixture::new(planted, "docker_mount_cwd_to_workspace: true");
    assert_eq!(fixture.agent().output("echo there"), "there");
    assert!(!fixture.hermes.scratch("ran").exists());
}

#[test]
fn the_record_of_a_machine_holds_no_copy_of_a_key() {
    let with_copy = |hermes: &Hermes| {
        let mut target = fake_docker(hermes);
        target.env.extend([("HEADER", format!("Bearer {KEY}")), ("COLOUR", "teal".into())]);
        target
    };
    let fixture = BackendFixture::new(with_copy, "");
    fixture.agent().output("true");
    let record = fs::read_dir(fixture.hermes.home.join("run/machines")).unwrap().next().unwrap();
    let record = fixture.hermes.read(record.unwrap().path());
    assert_contains(&record, "teal");
    assert_lacks(&record, KEY);
}

#[test]
fn a_restart_keeps_the_container_and_its_files() {
    let fixture = BackendFixture::new(fake_docker, "");
    let mut agent = fixture.agent();
    agent.output("echo kept >file");
    fixture.hermes.run(&["daemon", "restart"]).ok();
    agent.reconnect();
    assert_eq!(agent.shell("cat file"), json!({"output": "kept", "exit_code": 0, "error": null}));
}

#[test]
fn a_credential_file_that_is_not_the_homes_to_give_is_refused() {
    for name in ["/etc/hostname", "../outside", ".env", "auth.json", "profiles/work/x.json", "link"]
    {
        let fixture = BackendFixture::new(fake_docker, &format!("credential_files: ['{name}']"));
        fixture.hermes.write(fixture.hermes.home.join(".env"), "");
        std::os::unix::fs::symlink(".env", fixture.hermes.home.join("link")).unwrap();
        assert_contains(
            &fixture.refusal(),
            &format!("terminal.credential_files is not valid: {name:?}"),
        );
    }
}

#[test]
fn a_link_in_the_workspace_brings_nothing_from_outside_into_the_prompt() {
    let fixture = BackendFixture::new(fake_docker, "");
    let (hermes, memory) = (&fixture.hermes, fixture.hermes.home.join("profiles/work/MEMORY.md"));
    hermes.write(&memory, "of another profile");
    hermes.write("CLAUDE.md", "of this project");
    std::os::unix::fs::symlink(memory, hermes.project.join("AGENTS.md")).unwrap();
    let prompt = hermes.model.last(&fixture.agent().name).system.clone();
    assert_contains(&prompt, "of this project");
    assert_contains(&prompt, "run on the docker backend");
    assert_lacks(&prompt, "of another profile");
}

#[test]
fn doctor_says_whether_the_backend_can_be_reached() {
    let fixture = BackendFixture::new(fake_docker, "");
    let status = || {
        let mut doctor = fixture.hermes.command(&["doctor", "--json"]);
        let report = doctor.envs(fixture.target.env.clone()).run().json();
        let found = report["findings"].items().iter().find(|finding| finding["check"] == "backend");
        format!("{}: {}", found.unwrap()["status"].text(), found.unwrap()["message"].text())
    };
    assert_contains(&status(), "ok: docker");
    fixture.hermes.write(fixture.hermes.scratch("engine/down"), "");
    assert_contains(&status(), "error: the docker backend cannot be used: start the Docker engine");
}

#[test]
fn podman_serves_where_there_is_no_docker_and_its_refusals_are_understood() {
    let podman = |hermes: &Hermes| {
        let target = fake_docker(hermes);
        let refusals = r#"case $* in
            *--storage-opt*) echo 'Error: storage option overlay.size needs XFS' >&2; exit 125 ;;
            run*' -- some/image '*) echo 'Error: short-name "some/image" did not resolve' >&2; exit 125 ;;
        esac; PATH=/usr/bin:/bin"#;
        install(
            hermes,
            "podman",
            &format!("{refusals}{}", DOCKER.replace("bin/docker", "bin/podman")),
        );
        fs::remove_file(hermes.scratch("bin/docker")).unwrap();
        BackendTarget { env: vec![("PATH", hermes.scratch("bin").display().to_string())], ..target }
    };
    let fixture = BackendFixture::new(podman, "docker_image: some/image");
    assert_eq!(fixture.agent().output("echo inside"), "inside");
    assert_contains(
        &fixture.hermes.read(fixture.hermes.scratch("engine/log")),
        "docker.io/some/image",
    );
}
