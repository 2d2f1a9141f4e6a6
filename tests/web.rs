//! `web_search` and `web_extract`, against servers of the test's own on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::support::*;

const PRIVATE: &str = "security:\n  allow_private_urls: true";

struct Site {
    url: String,
    /// The full text of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    /// `serve` is given the path and the query.
    fn new(serve: fn(&str, &mut TcpStream) -> std::io::Result<()>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let (mut reader, mut text) = (BufReader::new(&stream), String::new());
                while reader.read_line(&mut text).unwrap() > 2 {}
                let length = text.lines().find_map(|line| line.strip_prefix("content-length: "));
                let length = length.map_or(0, |length| length.parse().unwrap());
                reader.take(length).read_to_string(&mut text).unwrap();
                seen.lock().unwrap().push(text.clone());
                std::thread::spawn(move || serve(text.split(' ').nth(1).unwrap(), &mut stream));
            }
        });
        Self { url, requests }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

fn send(
    stream: &mut TcpStream,
    status: u16,
    header: &str,
    body: impl AsRef<[u8]>,
) -> std::io::Result<()> {
    write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n{header}\r\n\r\n")?;
    stream.write_all(body.as_ref())
}

fn pages(path: &str, stream: &mut TcpStream) -> std::io::Result<()> {
    const HTML: &str = "content-type: text/html";
    const PAGE: &str = "<title>A &amp; B</title><script>track()</script><nav>Menu</nav>\
        <h1>Head</h1><p>See <a href='next'>more</a>.</p><ul><li>one</ul><pre><code>x &lt; 1</code></pre>";
    match path {
        "/moved" => send(stream, 302, "location: /docs/page", ""),
        "/loop" => send(stream, 302, "location: /loop", ""),
        "/docs/page" => send(stream, 200, HTML, PAGE),
        "/gbk" => send(stream, 200, "content-type: text/plain; charset=GBK", b"\xd6\xd0\xce\xc4"),
        "/meta" => send(stream, 200, HTML, b"<meta charset='windows-1251'><p>\xe4\xe0"),
        "/latin" => send(stream, 200, HTML, b"<p>caf\xe9 noir"),
        "/image" => send(stream, 200, "content-type: image/png", "x"),
        "/binary" => send(stream, 200, HTML, b"\x7fELF\0\0"),
        "/deep" => send(stream, 200, HTML, "<span>".repeat(100_000)),
        "/endless" => {
            send(stream, 200, "content-type: text/plain", "")?;
            (0..).try_for_each(|line| writeln!(stream, "{line:09}{}", "-".repeat(9990)))
        }
        _ => send(stream, 404, HTML, "gone"),
    }
}

fn extract(agent: &mut ScriptedAgent, site: &Site, paths: &[&str]) -> Value {
    let urls = Vec::from_iter(paths.iter().map(|path| format!("{}{path}", site.url)));
    agent.call("web_extract", json!({ "urls": urls }))["results"].clone()
}

#[test]
fn a_page_comes_as_markdown_in_whichever_charset() {
    let (site, hermes) = (Site::new(pages), Hermes::with_config(PRIVATE, scripted_calls));
    let results =
        extract(&mut ScriptedAgent::new(&hermes), &site, &["/moved", "/gbk", "/meta", "/latin"]);
    let url = &site.url;
    let page = format!("# Head\n\nSee [more]({url}/docs/next).\n\n- one\n\n```\nx < 1\n```");
    assert_eq!(results.column("content"), [&page, "中文", "да", "caf\u{fffd} noir"]);
    assert_eq!(results[0]["title"], "A & B");
}

#[test]
fn a_bad_page_costs_only_its_own_result() {
    let (site, hermes) = (Site::new(pages), Hermes::with_config(PRIVATE, scripted_calls));
    let mut agent = ScriptedAgent::new(&hermes);
    let results = extract(&mut agent, &site, &["/image", "/binary", "/loop", "/none", "/deep"]);
    for (result, cause) in
        results.items().iter().zip(["image/png", "binary", "redirects", "404", "nested"])
    {
        assert_contains(result["error"].text(), cause);
    }
    let endless = &extract(&mut agent, &site, &["/endless"])[0];
    assert_eq!(endless["content"].text().len(), 15_000);
    assert_contains(endless["hint"].text(), "offset=15000");
    let more = json!({"urls": [endless["url"]], "offset": 20_000});
    assert!(
        agent.call("web_extract", more)["results"][0]["content"].text().starts_with("000000002-")
    );
}

#[test]
fn a_private_address_is_refused_however_it_is_written() {
    let (site, hermes) = (Site::new(pages), Hermes::new(scripted_calls));
    let hosts = ["127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"];
    let urls = hosts.map(|host| site.url.replace("127.0.0.1", host));
    let result = ScriptedAgent::new(&hermes).call("web_extract", json!({ "urls": urls }));
    for error in result["results"].column("error") {
        assert_contains(error.text(), "security.allow_private_urls");
    }
    assert!(site.requests().is_empty());
}

fn searches(target: &str, stream: &mut TcpStream) -> std::io::Result<()> {
    let hit = |field: &str, text| json!({"title": "T", "url": "https://a.example/", field: text});
    let (status, body) = match target {
        _ if target.contains("q=closed") => (403, json!("Forbidden")),
        _ if target.contains("q=silent") => {
            (200, json!({"results": [], "unresponsive_engines": [["ddg", "timeout"]]}))
        }
        _ if target.starts_with("/res/v1/web/search?") => {
            (200, json!({"web": {"results": [hit("description", "<strong>a</strong> &amp; b")]}}))
        }
        _ => (200, json!({"results": [hit("content", "a & b"), hit("content", "more")]})),
    };
    send(stream, status, "content-type: application/json", body.to_string())
}

#[test]
fn each_search_service_is_asked_in_its_own_way_and_answers_alike() {
    let site = Site::new(searches);
    let url = &site.url;
    let config = format!("web:\n  brave_base_url: {url}\n  tavily_base_url: {url}");
    let hermes = Hermes::with_config(&config, scripted_calls);
    assert!(!hermes.model.last(&ScriptedAgent::new(&hermes).name).offers("web_search"));
    for (variable, value, expected) in [
        ("SEARXNG_URL", &**url, ["GET /search?q=a%26b+c&format=json ", "accept: application/json"]),
        (
            "BRAVE_SEARCH_API_KEY",
            "brave-key",
            ["?q=a%26b+c&count=1 ", "x-subscription-token: brave-key"],
        ),
        (
            "TAVILY_API_KEY",
            "tavily-key",
            [r#""query":"a&b c","max_results":1"#, "Bearer tavily-key"],
        ),
    ] {
        let mut agent = ScriptedAgent::with_env(&hermes, &[(variable, value.into())]);
        let result = agent.call("web_search", json!({"query": "a&b c", "limit": 1}));
        let hit = json!({"title": "T", "url": "https://a.example/", "description": "a & b", "position": 1});
        assert_eq!(result["data"]["web"], json!([hit]), "{result}");
        expected.iter().for_each(|part| assert_contains(site.requests().last().unwrap(), part));
    }
    let mut agent = ScriptedAgent::with_env(&hermes, &[("SEARXNG_URL", url.clone())]);
    for (query, cause) in [("closed", "search.formats"), ("silent", "ddg")] {
        assert_contains(agent.call("web_search", json!({ "query": query }))["error"].text(), cause);
    }
}

#[test]
fn a_search_waits_out_a_limit_by_the_second_but_not_one_by_the_month() {
    static IS_LIMITED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(true);
    let site = Site::new(|path, stream| {
        let limits = |limit, left| {
            format!(
                "x-ratelimit-limit: {limit}\r\nx-ratelimit-remaining: {left}\r\nx-ratelimit-reset: 1, 99999"
            )
        };
        if path.contains("monthly") {
            send(stream, 429, &limits("1, 2000", "0, 0"), "{}")
        } else if IS_LIMITED.swap(false, std::sync::atomic::Ordering::SeqCst) {
            send(stream, 429, &limits("1, 0", "0, 0"), "{}")
        } else {
            send(stream, 200, "x: y", r#"{"web": {"results": [{"url": "http://found"}]}}"#)
        }
    });
    let config = format!("web:\n  brave_base_url: {}\n  brave_api_key: made-up-key", site.url);
    let hermes = Hermes::with_config(&config, scripted_calls);
    let mut agent = ScriptedAgent::new(&hermes);
    let mut search = |query: &str| agent.call("web_search", json!({"query": query})).to_string();
    assert_contains(&search("soon"), "http://found");
    assert_contains(&search("monthly"), "a limit of the plan");
    assert_eq!(site.requests().len(), 3);
}
