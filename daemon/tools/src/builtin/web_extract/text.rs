//! Telling text from what is not, and reading it in its charset.

use anyhow::{Result, ensure};
use encoding_rs::{Encoding, UTF_8};
use hermes_proto::text::{head, one_line};

/// How far into a page its charset is looked for.
const PRELUDE_BYTES: usize = 4096;
const ADVICE: &str = "not text; download it with a command and convert it there";

/// Refuses what need not be fetched to know that it is binary.
pub fn ensure_textual(content_type: &str) -> Result<()> {
    let kind = content_type.split(';').next().unwrap_or_default().trim();
    let binary = ["image/", "audio/", "video/", "font/", "application/pdf", "application/zip"];
    let is_binary = binary.iter().any(|start| kind.starts_with(start)) && !kind.ends_with("xml");
    ensure!(!is_binary, "it is {}, {ADVICE}", one_line(kind, 60));
    Ok(())
}

/// Decodes by the byte order mark, else the charset that the header or the page states, else UTF-8.
pub fn decode(bytes: &[u8], content_type: &str) -> Result<String> {
    let prelude = String::from_utf8_lossy(&bytes[..bytes.len().min(PRELUDE_BYTES)]).to_lowercase();
    let declared = prelude.split('<').find_map(|tag| match tag.split_whitespace().next()? {
        "meta" => charset_in(tag, "charset"),
        "?xml" => charset_in(tag, "encoding"),
        _ => None,
    });
    let encoding = charset_in(content_type, "charset")
        // A declaration that can be read as ASCII is not in UTF-16, whatever it says.
        .or(declared.map(Encoding::output_encoding))
        .unwrap_or(UTF_8);
    let text = encoding.decode(bytes).0;
    let start = head(&text, PRELUDE_BYTES);
    ensure!(!start.contains('\0') && !start.starts_with("%PDF-"), "it is binary, {ADVICE}");
    Ok(text.into_owned())
}

pub fn is_html(text: &str, content_type: &str) -> bool {
    let start = head(text.trim_start(), 20).to_lowercase();
    let looks_so = start.starts_with("<!doctype html") || start.starts_with("<html");
    content_type.contains("html") || (content_type.is_empty() && looks_so)
}

fn charset_in(text: &str, key: &str) -> Option<&'static Encoding> {
    let value = text.split_once(key)?.1.trim_start_matches([' ', '=', '"', '\'']);
    Encoding::for_label(value.split([' ', ';', '"', '\'', '/', '>']).next()?.as_bytes())
}
