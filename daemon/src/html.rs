//! HTML to Markdown, in a process of its own: a page that is nested deeply enough takes a parser
//! minutes, or overflows its stack, and must not take the daemon with it.

use std::io::{Read, Write};
use std::process::Stdio;

use anyhow::{Context, Result};
use htmd::element_handler::{HandlerResult, Handlers};
use htmd::options::{BulletListMarker, Options};
use htmd::{Element, HtmlToMarkdown};
use nix::sys::resource::{Resource, setrlimit};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;

const CPU_SECONDS: u64 = 10;
const MEMORY: u64 = 512 << 20;
const LONGEST_MARKDOWN: usize = 8 << 20;

const NOT_CONTENT: &[&str] =
    &["head", "script", "style", "template", "svg", "iframe", "nav", "select", "dialog"];

static CONVERTERS: Semaphore = Semaphore::const_new(4);

#[derive(Default, Serialize, Deserialize)]
pub struct Document {
    pub title: String,
    pub markdown: String,
}

pub async fn to_markdown(html: String, base: &Url) -> Result<Document> {
    let _turn = CONVERTERS.acquire().await?;
    let mut converter = tokio::process::Command::new("/proc/self/exe")
        .arg0("hermesd")
        .arg("--convert-html")
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .context("cannot start the HTML converter")?;
    if let Some(mut input) = converter.stdin.take() {
        // If it has died, the lack of output says so.
        let _ = input.write_all(format!("{base}\n{html}").as_bytes()).await;
    }
    let output = converter.wait_with_output().await?.stdout;
    serde_json::from_slice(&output).ok().context("its HTML is too deeply nested or too intricate")
}

/// The converter's side. Its input is a line with the page's URL, and then the page.
pub fn serve() -> Result<()> {
    use Resource::{RLIMIT_CORE, RLIMIT_CPU, RLIMIT_DATA};
    for (resource, most) in [(RLIMIT_CORE, 0), (RLIMIT_CPU, CPU_SECONDS), (RLIMIT_DATA, MEMORY)] {
        // This fails only where the limit is lower already.
        let _ = setrlimit(resource, most, most);
    }
    let mut input = String::new();
    std::io::stdin().read_to_string(&mut input)?;
    let (base, html) = input.split_once('\n').context("no URL")?;
    Ok(std::io::stdout().write_all(&serde_json::to_vec(&convert(html, base.parse()?)?)?)?)
}

fn convert(html: &str, base: Url) -> Result<Document> {
    let options = Options {
        bullet_list_marker: BulletListMarker::Dash,
        ul_bullet_spacing: 1,
        ol_number_spacing: 1,
        ..Options::default()
    };
    let builder = || HtmlToMarkdown::builder().scripting_enabled(false);
    let tree = builder().build().html_to_tree(html)?;
    let first = |tag| tree.root().find(|node| node.tag_name() == Some(tag));
    let title = first("title").and_then(|node| Some(node.first_child()?.text()?.to_string()));
    let own_base = first("base").and_then(|node| base.join(&node.attr("href")?).ok());
    let base = own_base.unwrap_or(base);
    let converter = builder()
        .options(options)
        .skip_tags(NOT_CONTENT.to_vec())
        .add_handler(vec!["a"], move |inner: &dyn Handlers, a: &Element| link(inner, a, &base))
        .add_handler(vec!["img"], image)
        .build();
    let markdown = converter.convert(&tree)?;
    Ok(Document {
        title: hermes_proto::text::one_line(&title.unwrap_or_default(), 300),
        markdown: hermes_proto::text::head(&markdown, LONGEST_MARKDOWN).to_owned(),
    })
}

/// With an absolute address, which a model can pass back as it is.
fn link(inner: &dyn Handlers, element: &Element, base: &Url) -> Option<HandlerResult> {
    let content = inner.walk_children_content(element.node, element.context);
    let href = element.node.attr("href").filter(|href| !href.starts_with('#'));
    let target = href.and_then(|href| base.join(&href).ok());
    let target = target.filter(|url| matches!(url.scheme(), "http" | "https" | "mailto"));
    let text = content.trim();
    Some(match target {
        Some(url) if !text.is_empty() && !element.context.literal => {
            content.replacen(text, &format!("[{text}]({url})"), 1).into()
        }
        _ => content.into(),
    })
}

/// Only its description, since its address may be a megabyte of data.
fn image(_: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let alt = element.node.attr("alt").filter(|alt| !alt.trim().is_empty())?;
    Some(format!("(image: {})", alt.trim()).into())
}
