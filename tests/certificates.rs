//! Servers whose certificate a private authority signed. These tests need `openssl` and `python3`.

use crate::support::*;

/// The server, and its URL. Its certificate is `ca.pem` in the scratch folder.
fn serve(hermes: &Hermes) -> (Running, String) {
    let [certificate, key, script] = ["ca.pem", "key.pem", "server.py"].map(|f| hermes.scratch(f));
    let request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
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
