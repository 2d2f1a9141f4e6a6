//! The `sandbox` backend against the real bubblewrap. Every file and socket here is the test's own.

mod day;
mod git;
mod leaving;
mod meanwhile;
mod prestart;
mod processes;

use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixListener};

use super::{BackendFixture, BackendTarget, install, path_with};
use crate::support::*;

pub fn sandbox(_: &Hermes) -> BackendTarget {
    BackendTarget { config: "backend: sandbox".into(), ..BackendTarget::default() }
}

/// Runs a script in the project, as the user.
#[track_caller]
fn sh(hermes: &Hermes, script: &str) -> String {
    hermes.program("bash").args(["-ec", script]).run().ok()
}

conformance!(
    #[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
    sandbox
);

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn keys_are_hidden_from_commands_and_file_tools_by_any_path() {
    let fixture = BackendFixture::new(sandbox, "");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    let hidden = [
        hermes.home.join("profiles/work/.env"),
        hermes.user_home.join(".ssh/id"),
        hermes.home.join("config.yaml"),
    ];
    hermes.write(&hidden[0], "A=private");
    hermes.write(&hidden[1], "private");
    for (index, file) in hidden.iter().enumerate() {
        let link = hermes.project.join(format!("link-{index}"));
        symlink(file, &link).unwrap();
        let by_daemon = format!("/proc/{}/root{}", hermes.daemon_pid(), file.display());
        for path in [file.display().to_string(), link.display().to_string(), by_daemon] {
            assert_ne!(agent.shell(format!("cat {path}"))["exit_code"], 0, "{path}");
            assert!(agent.call("read_file", json!({"path": path}))["error"].is_string(), "{path}");
        }
        let before = hermes.read(file);
        agent.call("write_file", json!({"path": link, "content": "changed"}));
        agent.shell(format!("echo changed >{}", link.display()));
        assert_eq!(hermes.read(file), before);
    }
    for path in [&hermes.project, &hermes.user_home] {
        assert_eq!(
            agent.call("search_files", json!({"pattern": "private", "path": path}))["total_count"],
            0
        );
    }
}

#[test]
#[ignore = "needs bubblewrap and perl: packaging/components/sandbox.sh"]
fn the_daemons_socket_and_abstract_sockets_cannot_be_reached() {
    let name = format!("hermes-test-{}", fastrand::u64(..));
    let _bus = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let connect = |address: &str| {
        format!(
            r#"perl -MIO::Socket::UNIX -e 'print IO::Socket::UNIX->new(Peer => "{address}") ? "open" : "closed"'"#
        )
    };
    for (config, expected) in [
        ("backend: local", "open"),
        ("backend: sandbox", "closed"),
        ("backend: sandbox\nsandbox_network: false", "closed"),
    ] {
        let fixture = BackendFixture::new(|_| BackendTarget::default(), config);
        let mut agent = fixture.agent();
        assert_eq!(
            agent.output(connect(&fixture.hermes.socket().to_string_lossy())),
            expected,
            "{config}"
        );
        assert_eq!(agent.output(connect(&format!("\\0{name}"))), expected, "{config}");
    }
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn the_network_and_extra_paths_follow_the_config() {
    let paths = "sandbox_read_paths: ['~/notes']\nsandbox_write_paths: ['~/out']";
    for network in [true, false] {
        let fixture = BackendFixture::new(sandbox, &format!("{paths}\nsandbox_network: {network}"));
        let hermes = &fixture.hermes;
        hermes.write(hermes.user_home.join("notes/a"), "note");
        hermes.write(hermes.user_home.join("out/b"), "");
        let mut agent = fixture.agent();
        agent.output("cp ~/notes/a ~/out/b; echo kept >/tmp/t; echo kept >~/.cache/h; ! test -w ~/notes/a; ! test -w /usr");
        assert_eq!(agent.output("cat /tmp/t ~/.cache/h"), "kept\nkept");
        assert_eq!(hermes.read(hermes.user_home.join("out/b")), "note");
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let reached =
            agent.shell(format!(": </dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port()));
        assert_eq!(reached["exit_code"] == 0, network);
    }
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn the_users_toolchains_work_but_not_their_logins() {
    let with_tools = |hermes: &Hermes| {
        install(hermes, "tool", "echo tool ran");
        let bin = hermes.user_home.join(".cargo/bin");
        hermes.write(hermes.user_home.join(".cargo/credentials.toml"), "private");
        std::fs::rename(hermes.scratch("bin"), &bin).unwrap();
        // A folder of the workspace on `PATH`, which a command can point elsewhere.
        let (name, path) = path_with(hermes, &bin);
        BackendTarget {
            env: vec![(name, format!("{}/bin:{path}", hermes.project.display()))],
            ..sandbox(hermes)
        }
    };
    let fixture = BackendFixture::new(with_tools, "");
    fixture.hermes.write(fixture.hermes.user_home.join("letters/one"), "private");
    let mut agent = fixture.agent();
    assert_eq!(agent.output("tool; ls ~/.cargo; ln -s ~/letters bin"), "tool ran\nbin");
    assert_ne!(agent.shell("cat bin/one")["exit_code"], 0);
    // If this file were given to bubblewrap itself, its error would come first.
    agent.output("export LD_PRELOAD=/absent.so");
    assert_eq!(agent.output(":").matches("/absent.so").count(), 1);
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn a_home_that_is_a_link_shows_no_more_than_a_real_one() {
    let linked = |hermes: &Hermes| {
        install(hermes, "tool", "echo tool ran");
        // With this beside it, `bin` looks like a part of an installation that is all of `.local`.
        hermes.write(hermes.user_home.join(".local/lib/node_modules/a"), "");
        hermes.write(hermes.user_home.join(".local/share/keyring"), "private");
        hermes.write(hermes.user_home.join("letter"), "private");
        std::fs::rename(hermes.scratch("bin"), hermes.user_home.join(".local/bin")).unwrap();
        symlink(&hermes.user_home, hermes.scratch("link")).unwrap();
        let home = hermes.scratch("link").display().to_string();
        let path = format!("{home}/.local/bin:{home}:/usr/bin:/bin:/usr/local/bin");
        BackendTarget { env: vec![("HOME", home), ("PATH", path)], ..sandbox(hermes) }
    };
    let fixture = BackendFixture::new(linked, "");
    let mut agent = fixture.agent();
    assert_eq!(agent.output("tool"), "tool ran");
    for home in [fixture.hermes.scratch("link"), fixture.hermes.user_home.clone()] {
        for path in [".local/share/keyring", "letter"].map(|name| home.join(name)) {
            assert_lacks(&agent.shell(format!("cat {}", path.display())).to_string(), "private");
            assert_lacks(&agent.call("read_file", json!({"path": path})).to_string(), "private");
        }
    }
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn file_tools_have_the_view_and_the_rights_of_a_command() {
    let fixture = BackendFixture::new(sandbox, "");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    let outside = hermes.scratch("outside");
    hermes.write(outside.join("file"), "private");
    symlink(&outside, hermes.project.join("folder")).unwrap();
    for (name, mode) in [("locked", 0), ("read-only", 0o444)] {
        hermes.write(name, "private");
        std::fs::set_permissions(hermes.project.join(name), PermissionsExt::from_mode(mode))
            .unwrap();
    }
    for path in ["folder/file", "../outside/file", "locked"] {
        assert_lacks(&agent.call("read_file", json!({"path": path})).to_string(), "private");
    }
    for path in ["folder/new", "../outside/new", "read-only", "/tmp/note", "~/.cache/note"] {
        agent.call("write_file", json!({"path": path, "content": "written\n"}));
    }
    let refused = agent.call("write_file", json!({"path": "~/note", "content": "written\n"}));
    assert_contains(refused["error"].text(), "read-only in the sandbox");
    assert!(!outside.join("new").exists() && !hermes.user_home.join(".cache").exists());
    assert_eq!(agent.output("cat /tmp/note ~/.cache/note read-only"), "written\nwritten\nprivate");
}

#[test]
fn a_workspace_or_path_that_holds_a_home_is_refused() {
    let fixture = BackendFixture::new(sandbox, "");
    let hermes = &fixture.hermes;
    hermes.start_daemon();
    for folder in
        [hermes.user_home.clone(), hermes.scratch(""), hermes.home.clone(), hermes.home.join("run")]
    {
        let said = hermes.command(&["-z", "hello"]).current_dir(folder).run().exits(1).stderr;
        assert_contains(&said, "the sandbox backend refuses this workspace");
    }
    let fixture = BackendFixture::new(sandbox, "sandbox_read_paths: ['~']");
    assert_contains(&fixture.refusal(), "terminal.sandbox_read_paths cannot hold");
}

#[test]
#[ignore = "needs bubblewrap: packaging/components/sandbox.sh"]
fn setup_recommends_the_sandbox_only_where_it_works() {
    for works in [true, false] {
        let hermes = Hermes::unconfigured(|request| match request.step() {
            0 => Reply::call("check_in", json!({"word": "ready"})),
            _ => Reply::text("done"),
        });
        let mut setup = hermes.command(&["setup"]);
        setup.env("HERMES_LOCAL_SERVERS", "none");
        setup.envs((!works).then(|| install(&hermes, "bwrap", "echo 'no namespaces' >&2; exit 1")));
        let said =
            setup.run_with_input(format!("custom\n{}\n\n\n", hermes.model.url())).exits(0).stderr;
        assert_eq!(said.contains("config set terminal.backend sandbox"), works, "{said}");
    }
}

#[test]
fn doctor_gives_the_apparmor_profile_or_another_cure_when_bubblewrap_is_refused() {
    let hermes = Hermes::with_config("terminal:\n  backend: sandbox", scripted_calls);
    let path = install(
        &hermes,
        "bwrap",
        "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1",
    );
    let said = hermes.command(&["doctor"]).envs([path]).run().exits(1).stdout;
    assert_contains(&said, "setting up uid map");
    assert!(said.contains("AppArmor") || said.contains("sysctl"), "{said}");
}
