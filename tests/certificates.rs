//! Servers whose certificate a private authority signed. These tests need `openssl` and `python3`.

use crate::support::*;

/// The server, and its URL. Its certificate is `ca.pem` in the scratch folder.
fn serve(hermes: &Hermes) -> (Running, String) {
    serve_as(hermes, "IP:127.0.0.1", "FALSE")
}

fn serve_as(hermes: &Hermes, name: &str, is_authority: &str) -> (Running, String) {
    let [certificate, key, script] = ["ca.pem", "key.pem", "server.py"].map(|f| hermes.scratch(f));
    let request = format!(
        "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test \
                   -addext subjectAltName={name} -addext basicConstraints=critical,CA:{is_authority}"
    );
    let mut openssl = hermes.program("openssl");
    openssl.args(request.split(' ')).arg("-out").arg(&certificate).arg("-keyout").arg(&key);
    openssl.run().exits(0);
    hermes.write(&script, include_str!("certificates/server.py"));
    let server = hermes.program("python3").args([script, certificate, key]).start();
    server.wait_for(" listens");
    let url = server.printed().split(' ').next().unwrap().to_owned();
    (server, url)
}

#[test]
fn a_page_is_fetched_only_with_a_good_bundle() {
    let hermes = Hermes::with_config("security:\n  allow_private_urls: true", scripted_calls);
    let (_server, url) = serve(&hermes);
    for (bundle, field, expected) in [
        (None, "error", "set HERMES_CA_BUNDLE"),
        (Some("absent.pem"), "error", "absent.pem, which is no file"),
        (Some("server.py"), "error", "holds no PEM certificate"),
        (Some("ca.pem"), "content", "a private page"),
    ] {
        let env =
            bundle.map(|name| ("HERMES_CA_BUNDLE", hermes.scratch(name).display().to_string()));
        let mut agent = ScriptedAgent::with_env(&hermes, env.as_slice());
        let result = agent.call("web_extract", json!({"urls": [format!("{url}/page")]}));
        assert_contains(result["results"][0][field].text(), expected);
    }
}

#[test]
fn an_mcp_server_is_reached_only_with_the_bundle() {
    let hermes = Hermes::new(scripted_calls);
    let (_server, url) = serve(&hermes);
    hermes.configure(&format!("mcp_servers:\n  private:\n    url: {url}/mcp"));
    hermes.run(&["mcp", "test", "private"]).exits(1);
    let bundle = hermes.scratch("ca.pem");
    hermes.run(&["config", "set", "HERMES_CA_BUNDLE", &bundle.to_string_lossy()]).ok();
    assert_contains(&hermes.run(&["mcp", "test", "private"]).ok(), "private_tool");
}

#[test]
fn a_self_signed_authority_is_trusted_as_a_server_only_if_bundled_in_date_and_rightly_named() {
    let hermes = Hermes::with_config("security:\n  allow_private_urls: true", scripted_calls);
    let fetch = |url: &str, bundle: &str| {
        let env = [("HERMES_CA_BUNDLE", hermes.scratch(bundle).display().to_string())];
        let urls = json!({"urls": [format!("{url}/page")]});
        ScriptedAgent::with_env(&hermes, &env).call("web_extract", urls).to_string()
    };
    let (_misnamed, url) = serve_as(&hermes, "DNS:elsewhere.example", "TRUE");
    assert_contains(&fetch(&url, "ca.pem"), "not valid for name");
    std::fs::rename(hermes.scratch("ca.pem"), hermes.scratch("other.pem")).unwrap();
    let (_server, url) = serve_as(&hermes, "IP:127.0.0.1", "TRUE");
    assert_contains(&fetch(&url, "ca.pem"), "a private page");
    assert_contains(&fetch(&url, "other.pem"), "set HERMES_CA_BUNDLE");

    let [valid, key, expired, script] =
        ["ca.pem", "key.pem", "old.pem", "server.py"].map(|f| hermes.scratch(f));
    let mut openssl = hermes.program("openssl");
    openssl
        .args(["x509", "-days", "0", "-in"])
        .arg(valid)
        .arg("-signkey")
        .arg(&key)
        .arg("-out")
        .arg(&expired);
    openssl.run().exits(0);
    let server = hermes.program("python3").args([script, expired, key]).start();
    server.wait_for(" listens");
    let url = server.printed().split(' ').next().unwrap().to_owned();
    eventually("the certificate to expire", || fetch(&url, "old.pem").contains("expired"));
}
