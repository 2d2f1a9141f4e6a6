//! The encoding of a text file: that of its byte order mark, else the one named, else UTF-8.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

pub const ADVICE: &str = "give its `encoding`, such as latin1, windows-1251, shift_jis or gbk";

/// Looks up an encoding; an empty name gives none. Python's spellings, such as `latin-1`, work too.
pub fn named(name: &str) -> Result<Option<&'static Encoding>> {
    if name.trim().is_empty() {
        return Ok(None);
    }
    let dashed = name.replace('_', "-");
    let joined = dashed.rsplit_once('-').map(|(start, end)| [start, end].concat());
    let labels = [name, &dashed, joined.as_deref().unwrap_or(name)];
    let found =
        labels.iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
    found.map(Some).with_context(|| {
        let name = hermes_proto::text::one_line(name, 40);
        format!("`{name}` is no known encoding; try utf-8, latin1, windows-1251, shift_jis or gbk")
    })
}

pub fn of(content: &[u8], named: Option<&'static Encoding>) -> &'static Encoding {
    Encoding::for_bom(content).map(|(marked, _)| marked).or(named).unwrap_or(UTF_8)
}

pub fn is_utf16(encoding: &Encoding) -> bool {
    encoding == UTF_16LE || encoding == UTF_16BE
}

/// The content as UTF-8, with its byte order mark. Refuses content that [`encode`] would not give
/// back byte for byte. UTF-8 passes through as it is, so that stray bytes in it survive.
pub fn decode_exactly<'a>(content: &'a [u8], encoding: &'static Encoding) -> Result<Cow<'a, [u8]>> {
    if encoding == UTF_8 {
        return Ok(content.into());
    }
    let (text, _) = encoding.decode_without_bom_handling(content);
    ensure!(
        encode(&text, encoding).is_ok_and(|again| again == content),
        "it has bytes that would not survive as {}; check `encoding`, or edit it in the terminal",
        encoding.name()
    );
    Ok(text.into_owned().into_bytes().into())
}

pub fn encode(text: &str, encoding: &'static Encoding) -> Result<Vec<u8>> {
    // encoding_rs reads UTF-16 but does not write it.
    if is_utf16(encoding) {
        let bytes = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
        return Ok(text.encode_utf16().flat_map(bytes).collect());
    }
    let (bytes, _, lossy) = encoding.encode(text);
    let lacks = |c: &char| encoding.encode(c.encode_utf8(&mut [0; 4])).2;
    let missing = lossy.then(|| text.chars().find(lacks).unwrap_or_default());
    ensure!(missing.is_none(), "{} has no `{}`", encoding.name(), missing.unwrap_or_default());
    Ok(bytes.into_owned())
}

/// Decodes content for showing. This loses stray bytes and CRLF, so it must not be written back.
pub fn display(content: &[u8], named: Option<&'static Encoding>) -> String {
    named.unwrap_or(UTF_8).decode(content).0.replace("\r\n", "\n")
}

pub fn is_binary(content: &[u8], named: Option<&'static Encoding>) -> bool {
    !is_utf16(of(content, named)) && content[..content.len().min(32 << 10)].contains(&0)
}
