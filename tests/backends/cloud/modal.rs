//! The `modal` backend, on the real SDK and a fake of the service behind it.

use nix::sys::signal::Signal;

use super::*;

fn modal(hermes: &Hermes) -> BackendTarget {
    let (python, store) = (format!("{}/bin/python", sdks()), SandboxStore::new(hermes));
    let mut fake = hermes.program(&python);
    let fake = fake.arg(support_file("fake_modal.py")).arg(&store.0);
    let fake = fake.env("FAKE_KEY", CLOUD_KEY).start();
    fake.wait_for("\n");
    let url = fake.printed().trim().to_owned();
    let env = vec![
        ("MODAL_SERVER_URL", url.clone()),
        ("MODAL_STREAMS_URL", url),
        ("MODAL_TOKEN_ID", CLOUD_KEY.into()),
        ("MODAL_TOKEN_SECRET", CLOUD_KEY.into()),
    ];
    let target = target(hermes, &format!("modal\nmodal_python: {python}"), store, env);
    BackendTarget { _server: Some(Box::new(fake)), ..target }
}

conformance!(
    #[ignore = "needs Modal's SDK: packaging/components/cloud-sdks.sh"]
    modal
);

#[test]
#[ignore = "needs Modal's SDK: packaging/components/cloud-sdks.sh"]
fn files_outlast_idleness_only_if_persistent() {
    super::files_outlast_idleness_only_if_persistent(modal);
}

#[test]
#[ignore = "needs Modal's SDK: packaging/components/cloud-sdks.sh"]
fn a_bad_key_is_named() {
    a_bad_key_is_named_and_never_shown(modal, "MODAL_TOKEN_SECRET");
}

#[test]
#[ignore = "needs Modal's SDK: packaging/components/cloud-sdks.sh"]
fn a_child_process_that_dies_is_replaced_and_finds_the_same_sandbox() {
    let fixture = BackendFixture::new(modal, "");
    let (hermes, mut agent) = (&fixture.hermes, fixture.agent());
    agent.output("echo kept >file");
    let line = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/cmdline"));
    let mut children = hermes.processes();
    children.retain(|pid| line(pid).is_ok_and(|line| line.contains("HERMES_MODAL_BRIDGE")));
    assert_eq!(children.len(), 1);
    assert_lacks(&line(&children[0]).unwrap(), CLOUD_KEY);
    send_signal(children[0], Signal::SIGKILL);
    wait_gone(children[0]);
    assert_eq!(agent.output("cat file"), "kept");
    let order: Value = serde_json::from_str(&hermes.read(hermes.scratch("cloud/orders"))).unwrap();
    assert_eq!((&order["idleTimeoutSecs"], &order["timeoutSecs"]), (&json!(600), &json!(86_400)));
}

#[test]
#[ignore = "needs Python: packaging/components/cloud-sdks.sh"]
fn a_python_without_the_sdk_is_told_how_to_get_it() {
    let bare = |hermes: &Hermes| {
        let script = format!("exec {}/bin/python -S \"$@\"", sdks());
        let env = vec![crate::backends::install(hermes, "python3", &script)];
        BackendTarget { config: "backend: modal".into(), env, ..BackendTarget::default() }
    };
    assert_contains(
        &BackendFixture::new(bare, "").refusal(),
        "Modal's SDK is not installed; run `",
    );
}
