//! The `daytona` backend.

use super::*;
use crate::support::cloud::{daytona, refuse};

fn daytona(hermes: &Hermes) -> BackendTarget {
    let cloud = Cloud::start(hermes, daytona::routes);
    let env =
        vec![("DAYTONA_V2_API_URL", cloud.url.clone()), ("DAYTONA_API_KEY", CLOUD_KEY.into())];
    let target = target(hermes, "daytona", cloud.store.clone(), env);
    serving(cloud, target)
}

conformance!(daytona);

#[test]
fn files_outlast_idleness_only_if_persistent() {
    super::files_outlast_idleness_only_if_persistent(daytona);
}

#[test]
fn a_bad_key_or_address_is_named() {
    a_bad_key_is_named_and_never_shown(daytona, "DAYTONA_API_KEY");
    an_unreachable_service_is_an_error(daytona, "DAYTONA_V2_API_URL");
}

#[test]
fn a_broken_connection_loses_and_repeats_nothing() {
    a_lost_answer_makes_nothing_twice(daytona, "POST /sandboxes", "POST /processes");
    broken_output_is_resumed(daytona, "GET /logs", 2);
}

#[test]
fn an_expired_token_is_replaced_and_an_image_is_pulled_once() {
    let fixture = BackendFixture::new(daytona, "container_cpu: 2\ncontainer_disk: 0");
    let (cloud, mut agent) = (cloud(&fixture), fixture.agent());
    agent.output("true");
    cloud.once("POST /processes", |_, _| refuse(401, "expired"));
    assert_eq!(agent.output("echo again"), "again");
    assert_eq!(cloud.requests("POST /access-token").len(), 2);
    fixture.agent().output("true");
    assert_eq!(cloud.requests("POST /images").len(), 1);
    let order = &cloud.requests("POST /sandboxes")[0].body;
    assert_eq!((&order["cpu"], &order["disk_mib"]), (&json!(2.0), &Value::Null));
    assert_eq!((&order["cores_max"], &order["memory_max_mib"]), (&json!(2.0), &json!(5120)));
    assert_eq!(order["lifecycle_policy"]["idle_expiry_seconds"], 600);
}

#[test]
fn an_image_that_cannot_be_pulled_is_named() {
    let fixture = BackendFixture::new(daytona, "daytona_image: no-such-image");
    let result = fixture.agent().shell("true");
    assert_contains(result["error"].text(), "terminal.daytona_image");
    assert_contains(result["error"].text(), "manifest unknown");
}

#[test]
#[ignore = "needs Daytona's SDK: packaging/components/cloud-sdks.sh"]
fn the_vendors_sdk_accepts_the_fake() {
    let fixture = BackendFixture::new(daytona, "");
    let mut python = fixture.hermes.program(format!("{}/bin/python", sdks()));
    python.arg(support_file("daytona_sdk.py")).arg(fixture.hermes.scratch("upload"));
    python.envs(fixture.target.env.clone()).env("DAYTONA_API_KEY", CLOUD_KEY);
    python.env("DAYTONA_API_URL", &cloud(&fixture).url).env("DAYTONA_SANDBOX_EVENTS", "0");
    assert_eq!(python.run().exits(0).stdout, "uploaded é\n");
}
