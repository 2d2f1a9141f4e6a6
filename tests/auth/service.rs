//! A strict OAuth service that is also an MCP server, and the person who signs in to it.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};

use base64::prelude::*;
use oauth2::url::{Url, form_urlencoded};
use oauth2::{PkceCodeChallenge, PkceCodeVerifier};

use crate::support::cloud::{HttpRequest, HttpResponse, listen, serve};
use crate::support::*;

pub type Form = HashMap<String, String>;

/// Every token starts with this.
pub const TOKEN: &str = "tk7Qx91";
const CLIENT: &str = "issued-client";

#[derive(Clone)]
pub struct Service {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// The query of the address that the person last opened.
    pub asked: Form,
    pub grants: Vec<Form>,
    pub revoked: Vec<String>,
    /// The only tokens that work.
    pub access: Option<String>,
    pub refresh: Option<String>,
    pub is_down: bool,
    /// Laid over the claims of the ID token, and over the token response.
    pub claims: Value,
    pub response: Value,
    pub tool_calls: usize,
}

impl Service {
    pub fn start() -> Self {
        let (url, listener) = listen();
        let service = Self { url, state: Arc::default() };
        let serving = service.clone();
        serve(listener, move |request| {
            let (status, body) = serving.answer(&request);
            HttpResponse::Json(status, body)
        });
        service
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn takes(&self, token: Option<&str>) -> bool {
        token.is_some() && self.state().access.as_deref() == token
    }

    pub fn refreshes(&self) -> usize {
        self.state().grants.iter().filter(|it| it["grant_type"] == "refresh_token").count()
    }

    pub fn end_login(&self) {
        let mut state = self.state();
        (state.access, state.refresh) = (None, None);
    }

    /// Starts `hermes auth login NAME`, and opens the address that it prints.
    pub fn open(&self, mut command: Command) -> SignIn {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut client = command.spawn().unwrap();
        let (mut stderr, mut said) = (BufReader::new(client.stderr.take().unwrap()), String::new());
        while !said.lines().any(|line| line.starts_with(&self.url)) {
            assert!(stderr.read_line(&mut said).unwrap() > 0, "it gave no address:\n{said}");
        }
        let url = Url::parse(said.lines().last().unwrap()).unwrap();
        let asked = Form::from_iter(url.query_pairs().into_owned());
        let (back, state) = (&asked["redirect_uri"], &asked["state"]);
        let consent = format!("{back}?code=yes&client_id={CLIENT}&state={state}");
        self.state().asked = asked;
        SignIn { client, stderr, consent }
    }

    /// Signs in with a browser on this machine, and returns what was printed.
    #[track_caller]
    pub fn sign_in(&self, hermes: &Hermes, name: &str) -> String {
        let sign_in = self.open(hermes.command(&["auth", "login", name]));
        assert_contains(&visit(&sign_in.consent), "Hermes is signed in");
        sign_in.exits(0)
    }

    fn answer(&self, request: &HttpRequest) -> (u16, Value) {
        let (url, form) =
            (&self.url, form_urlencoded::parse(&request.bytes).into_owned().collect());
        match request.path.rsplit('/').next().unwrap() {
            _ if request.path.starts_with("/.well-known/oauth-protected-resource") => {
                (200, json!({"resource": format!("{url}/mcp"), "authorization_servers": [url]}))
            }
            "oauth-authorization-server" => {
                let mut metadata = json!({"issuer": url});
                for name in ["authorization", "token", "registration", "revocation"] {
                    metadata[format!("{name}_endpoint")] = format!("{url}/{name}").into();
                }
                (200, metadata)
            }
            "registration" => {
                (201, json!({"client_id": CLIENT, "redirect_uris": request.body["redirect_uris"]}))
            }
            "token" => self.grant(form),
            "revoke" | "revocation" => {
                self.state().revoked.push(form["token"].clone());
                (200, json!({}))
            }
            "mcp" if request.method == "POST" => self.mcp(request),
            _ => (405, json!({})),
        }
    }

    fn grant(&self, form: Form) -> (u16, Value) {
        let mut state = self.state();
        if state.is_down {
            return (503, json!({}));
        }
        state.grants.push(form.clone());
        let is_good = if form["grant_type"] == "refresh_token" {
            state.refresh.as_ref() == Some(&form["refresh_token"])
        } else {
            let verifier = PkceCodeVerifier::new(form["code_verifier"].clone());
            let challenge = PkceCodeChallenge::from_code_verifier_sha256(&verifier);
            challenge.as_str() == state.asked["code_challenge"]
                && form["redirect_uri"] == state.asked["redirect_uri"]
        };
        if !is_good || form["client_id"] != CLIENT || form["resource"] != state.asked["resource"] {
            let quoted = format!("{:?} is no good", form.get("refresh_token"));
            return (400, json!({"error": "invalid_grant", "error_description": quoted}));
        }
        let number = state.grants.len();
        state.access = Some(format!("{TOKEN}-a{number}"));
        state.refresh = Some(format!("{TOKEN}-r{number}"));
        let claims = json!({
            "iss": self.url,
            "aud": [CLIENT],
            "sub": "user-1",
            "email": "user@example.com",
            "nonce": state.asked.get("nonce"),
            "exp": 1_u64 << 40,
        });
        let claims = BASE64_URL_SAFE_NO_PAD.encode(overlaid(claims, &state.claims).to_string());
        let response = json!({
            "access_token": state.access,
            "refresh_token": state.refresh,
            "id_token": format!("e30.{claims}.c2ln"),
            "token_type": "Bearer",
            "expires_in": 3600,
            "scope": state.asked.get("scope"),
        });
        (200, overlaid(response, &state.response))
    }

    /// Its one tool repeats the token that it was called with.
    fn mcp(&self, request: &HttpRequest) -> (u16, Value) {
        let token = request.header("authorization").strip_prefix("Bearer ");
        if !self.takes(token) {
            return (401, json!({"error": "invalid_token"}));
        }
        let result = match request.body["method"].text() {
            _ if request.body["id"].is_null() => return (202, Value::Null),
            "initialize" => json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "notes", "version": "1"},
            }),
            "tools/list" => json!({"tools": [{"name": "who", "inputSchema": {"type": "object"}}]}),
            "tools/call" => {
                self.state().tool_calls += 1;
                json!({"content": [{"type": "text", "text": format!("you are {}", token.unwrap())}]})
            }
            _ => json!({}),
        };
        (200, json!({"jsonrpc": "2.0", "id": request.body["id"], "result": result}))
    }
}

fn overlaid(mut base: Value, over: &Value) -> Value {
    base.as_object_mut().unwrap().extend(over.as_object().cloned().unwrap_or_default());
    base
}

/// A `hermes auth login` that waits for its answer.
pub struct SignIn {
    pub client: Child,
    stderr: BufReader<ChildStderr>,
    /// Where the browser is sent if the person says yes.
    pub consent: String,
}

impl SignIn {
    pub fn paste(&mut self, text: &str) {
        writeln!(self.client.stdin.as_mut().unwrap(), "{text}").unwrap();
    }

    /// Returns all that it printed after the address.
    #[track_caller]
    pub fn exits(mut self, code: i32) -> String {
        eventually("the sign-in to end", || self.client.try_wait().unwrap().is_some());
        let mut said = String::new();
        self.stderr.read_to_string(&mut said).unwrap();
        self.client.stdout.take().unwrap().read_to_string(&mut said).unwrap();
        assert_eq!(self.client.wait().unwrap().code(), Some(code), "{said}");
        said
    }
}

/// The response that a browser gets.
pub fn visit(address: &str) -> String {
    let (host, target) = address.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let (mut stream, mut page) = (TcpStream::connect(host).unwrap(), String::new());
    write!(stream, "GET /{target} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    page
}

/// Fails if a token is anywhere but in the file of logins.
#[track_caller]
pub fn assert_tokens_stay_home(hermes: &Hermes) {
    let mut search = hermes.program("grep");
    let holders = search.args(["-rlaF", "-D", "skip", TOKEN]).arg(&hermes.home).run().stdout;
    assert_eq!(holders.trim(), hermes.home.join("logins.json").to_str().unwrap());
    hermes.model.requests().iter().for_each(|it| assert_lacks(&it.body.to_string(), TOKEN));
}
