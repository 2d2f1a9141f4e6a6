//! `web_extract`: web pages as Markdown.

mod address;
mod fetch;
pub mod html;
mod text;

use anyhow::{Context as _, Result, ensure};
use async_trait::async_trait;
use futures_util::future::join_all;
use hermes_core::json_text::json_head;
use hermes_core::tool::Output;
use hermes_proto::tool_rule::RuleTarget;
use serde::Deserialize;
use serde_json::{Value, json};

use self::fetch::FetchPolicy;
use self::html::MarkdownPage;
use crate::call::result;
use crate::guard::{self, Permissions};
use crate::{Arguments, Context, Tool, ToolOutcome};

const MAX_URLS: usize = 5;
const MAX_URL_BYTES: usize = 8000;
const MIN_CHARS: usize = 2000;
/// Room in one page's result for all but its content and URL.
const ENVELOPE_BYTES: usize = 600;

/// The `web_extract` tool.
pub struct WebExtract;

#[derive(Deserialize)]
struct Request {
    urls: Vec<String>,
    char_limit: Option<usize>,
    #[serde(default)]
    offset: usize,
}

#[async_trait]
impl Tool for WebExtract {
    fn name(&self) -> &'static str {
        "web_extract"
    }

    fn description(&self) -> &'static str {
        "Read up to 5 web pages as Markdown."
    }

    fn parameters(&self) -> Value {
        json!({"type": "object", "required": ["urls"], "properties": {
            "urls": {"type": "array", "items": {"type": "string"}},
            "char_limit": {"type": "integer", "minimum": 1},
            "offset": {"type": "integer", "minimum": 0},
        }})
    }

    fn preview(&self, arguments: &Arguments) -> String {
        let urls = arguments.get("urls").and_then(Value::as_array).into_iter().flatten();
        Vec::from_iter(urls.filter_map(Value::as_str)).join(" ")
    }

    fn read_only(&self) -> bool {
        true
    }

    async fn run(&self, cx: &Context<'_>, arguments: Arguments) -> Result<ToolOutcome> {
        let request: Request = arguments.parse()?;
        let urls = &request.urls;
        ensure!((1..=MAX_URLS).contains(&urls.len()), "give 1 to {MAX_URLS} `urls`");
        ensure!(
            urls.iter().all(|url| url.len() <= MAX_URL_BYTES),
            "a URL is over {MAX_URL_BYTES} bytes"
        );
        let parsed = Vec::from_iter(urls.iter().filter_map(|it| hermes_http::parse_url(it).ok()));
        let hosts = Vec::from_iter(parsed.iter().filter_map(|url| url.host_str()));
        let shown = || format!("web_extract {}", urls.join(" "));
        if let Some(outcome) = guard::names(cx, RuleTarget::Host, &hosts, shown) {
            return Ok(outcome);
        }
        let pages = join_all(urls.iter().map(|url| extract(cx, url, &request)));
        let pages = cx.cancel.run_until_cancelled(pages).await.context("stopped")?;
        let failed = pages.iter().all(Result::is_err);
        let pages = Vec::from_iter(pages.into_iter().zip(urls).map(|(page, url)| {
            page.unwrap_or_else(|error| {
                json!({"url": url, "title": "", "content": "", "error": format!("{error:#}")})
            })
        }));
        let mut result = json!({ "results": pages });
        if failed {
            result["error"] = "no page could be read".into();
        }
        Ok(Output::with_verdict(&result, failed).into())
    }
}

async fn extract(cx: &Context<'_>, url: &str, request: &Request) -> Result<Value> {
    ensure!(!cx.masker.holds_value(url), "the URL holds one of the user's keys");
    let security = &cx.config.security;
    let blocklist = &security.website_blocklist;
    let policy = FetchPolicy {
        env: cx.env,
        allows: (!security.allow_private_urls).then_some(address::is_public as _),
        blocked: if blocklist.enabled { &blocklist.domains } else { &[] },
        permissions: Permissions::of(cx),
    };
    let page = fetch::get(hermes_http::parse_url(url)?, &policy).await?;
    let text = text::decode(&page.body.bytes, &page.content_type)?;
    let MarkdownPage { title, markdown } = match text::is_html(&text, &page.content_type) {
        true => html::to_markdown(text, &page.url).await?,
        false => MarkdownPage { markdown: text, ..MarkdownPage::default() },
    };

    let chars = request.char_limit.unwrap_or(cx.config.web.extract_char_limit).max(MIN_CHARS);
    let share = result::limit(cx.config) / request.urls.len();
    let budget = share.saturating_sub(ENVELOPE_BYTES + page.url.as_str().len()).max(ENVELOPE_BYTES);
    let rest = split_after(&markdown, request.offset).1;
    let content = json_head(split_after(rest, chars).0, budget);
    let mut result =
        json!({"url": page.url.as_str(), "title": title, "content": content, "error": null});
    if content.len() < rest.len() {
        let (next, all) = (request.offset + content.chars().count(), markdown.chars().count());
        result["truncated"] = true.into();
        result["hint"] = format!("It has {all} characters; read on with offset={next}.").into();
    } else if page.body.cut {
        result["truncated"] = true.into();
        result["hint"] = "The rest was not fetched: the page is too large or too slow.".into();
    }
    Ok(result)
}

fn split_after(text: &str, chars: usize) -> (&str, &str) {
    text.split_at(text.char_indices().nth(chars).map_or(text.len(), |(at, _)| at))
}
