//! Running a script where only a POSIX shell can be counted on, over any stream of text.
//!
//! A script is framed by lines that start with a random mark: one as it starts, any number that
//! carry data beside its output, and one with its exit code. So a transport need not report exit
//! codes or end promptly, and a banner that it prints does no harm.

mod files;
mod search;

use std::io::{self, BufRead, Read};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hermes_proto::text;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub use self::files::{DirectAccess, ScriptFiles};
pub use self::search::archive_script;

/// How long a script of our own may go without output.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(60);

/// The most output of a script of our own that is gathered whole.
const MAX_ANSWER_BYTES: usize = 128 << 20;
const MAX_DATA_BYTES: usize = 12 << 20;

/// A script's standard output. An error says why the transport broke.
pub type Output = BoxStream<'static, Result<Vec<u8>>>;

/// A place where scripts run.
#[async_trait]
pub trait ScriptRunner: Send + Sync {
    /// Returns once the script has started.
    async fn call(&self, script: &str) -> Result<ScriptCall>;

    /// Is called after file tools have changed files there.
    async fn changed(&self) {}

    fn direct_access(&self) -> Option<&dyn DirectAccess> {
        None
    }
}

/// A script with the lines added that mark its start, its data and its exit code.
pub struct FramedScript {
    pub script: String,
    mark: String,
}

impl FramedScript {
    /// Within `body`, `echo "${_hm}BASE64"` sends data.
    pub fn new(body: &str) -> Self {
        // The mark is written in two parts, so that it is not in the script, which `ps` may show.
        let random = format!("{:016x}", fastrand::u64(..));
        // The braces keep a script that arrives in part from running at all. The last `cat` spares
        // a child that outlives the transport a SIGPIPE.
        let script = format!(
            "{{ {{ _hm='~hermes-'; _hm=${{_hm}}{random}; echo \"$_hm\"; (\n{body}\n) 2>&1; \
             echo \"$_hm:$?\"; }} </dev/null 2>&1 | {{ cat; exec cat >/dev/null; }} 2>/dev/null; }}\n"
        );
        Self { script, mark: format!("~hermes-{random}") }
    }

    pub fn read_from(&self, output: Output) -> ScriptCall {
        let mark = self.mark.clone();
        ScriptCall {
            output,
            mark,
            unread: Vec::new(),
            started: false,
            code: None,
            data: Vec::new(),
        }
    }
}

/// A script under way.
pub struct ScriptCall {
    output: Output,
    mark: String,
    unread: Vec<u8>,
    started: bool,
    pub code: Option<i32>,
    data: Vec<u8>,
}

impl ScriptCall {
    pub async fn wait_for_start(&mut self) -> Result<()> {
        let started = tokio::time::timeout(SILENCE_TIMEOUT, self.started()).await;
        started.ok().context("it does not answer")?
    }

    async fn started(&mut self) -> Result<()> {
        let mut banner = Vec::new();
        while !self.started {
            match self.split() {
                Some(text) if !text.is_empty() => banner = text,
                Some(_) => {}
                None => self.receive().await.map_err(|error| match banner.trim_ascii() {
                    [] => error,
                    printed => error.context(error_summary(printed)),
                })?,
            }
        }
        Ok(())
    }

    /// Returns more output, until the script has exited. Dropping this future loses none.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>> {
        self.started().await?;
        while self.code.is_none() {
            match self.split() {
                Some(text) if !text.is_empty() => return Ok(Some(text)),
                Some(_) => {}
                None => self.receive().await?,
            }
        }
        Ok(None)
    }

    /// Returns all the output, or an error if the script fails.
    pub async fn answer(mut self) -> Result<Vec<u8>> {
        self.succeed().await
    }

    pub async fn succeed(&mut self) -> Result<Vec<u8>> {
        let mut answer = Vec::new();
        while let Some(more) = self.next_with_timeout().await? {
            answer.extend(more);
            if answer.len() > MAX_ANSWER_BYTES {
                bail!("the backend's answer is too long");
            }
        }
        if self.code == Some(0) { Ok(answer) } else { Err(anyhow!(error_summary(&answer))) }
    }

    /// What the script sent beside its output.
    pub fn data(&self) -> Vec<u8> {
        BASE64_STANDARD.decode(&self.data).unwrap_or_default()
    }

    /// Reads a script that prints base64. The reader may be used only on a thread that can block.
    pub fn into_base64_reader(self, cancel: &CancellationToken) -> Base64Reader {
        let (runtime, cancel) = (Handle::current(), cancel.clone());
        Base64Reader {
            call: self,
            runtime,
            cancel,
            encoded: Vec::new(),
            ready: io::Cursor::default(),
        }
    }

    async fn next_with_timeout(&mut self) -> Result<Option<Vec<u8>>> {
        let next = tokio::time::timeout(SILENCE_TIMEOUT, self.next()).await;
        next.ok().context("the backend has stopped answering")?
    }

    async fn receive(&mut self) -> Result<()> {
        self.unread.extend(self.output.next().await.context("the connection ended")??);
        Ok(())
    }

    /// Takes output or one marked line from what is unread; `None` if that needs more bytes.
    fn split(&mut self) -> Option<Vec<u8>> {
        let mark = self.mark.as_bytes();
        let length = self.unread.len();
        let plain = memchr::memmem::find(&self.unread, mark).unwrap_or_else(|| {
            let mut starts = length.saturating_sub(mark.len())..length;
            starts.find(|&start| mark.starts_with(&self.unread[start..])).unwrap_or(length)
        });
        if plain > 0 {
            let rest = self.unread.split_off(plain);
            return Some(std::mem::replace(&mut self.unread, rest));
        }
        let Some(end) = memchr::memchr(b'\n', &self.unread) else {
            // Only a command that has learned the mark makes such a line.
            return (length > 4096).then(|| std::mem::take(&mut self.unread));
        };
        match self.unread[mark.len()..end].trim_ascii() {
            [] => self.started = true,
            [b':', code @ ..] => {
                self.code = Some(String::from_utf8_lossy(code).parse().unwrap_or(-1))
            }
            data if self.data.len() < MAX_DATA_BYTES => self.data.extend(data),
            _ => {}
        }
        self.unread.drain(..=end);
        Some(Vec::new())
    }
}

/// A blocking reader that decodes a script's base64 output.
pub struct Base64Reader {
    call: ScriptCall,
    runtime: Handle,
    cancel: CancellationToken,
    encoded: Vec<u8>,
    ready: io::Cursor<Vec<u8>>,
}

impl Base64Reader {
    /// Returns `false` at the end of the output.
    fn refill(&mut self) -> Result<bool> {
        let next =
            self.runtime.block_on(self.cancel.run_until_cancelled(self.call.next_with_timeout()));
        let Some(more) = next.context("stopped")?? else {
            if self.call.code != Some(0) || !self.encoded.is_empty() {
                bail!("the backend could not read it to the end");
            }
            return Ok(false);
        };
        more.split(|&byte| byte == b'\n').for_each(|line| self.encoded.extend(line));
        let whole = self.encoded.len() / 4 * 4;
        let decoded = BASE64_STANDARD.decode(&self.encoded[..whole]);
        self.ready = io::Cursor::new(decoded.map_err(|_| anyhow!(error_summary(&more)))?);
        self.encoded.drain(..whole);
        Ok(true)
    }
}

impl Read for Base64Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() && self.refill().map_err(io_error)? {}
        self.ready.read(buffer)
    }
}

/// One shell word that stands for exactly this text.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Like [`quote`], but a leading `~` is the home on the remote machine.
pub fn quote_path(path: &Path) -> String {
    match path.strip_prefix("~") {
        Ok(rest) => format!("\"$HOME\"/{}", quote(&rest.to_string_lossy())),
        Err(_) => quote(&path.to_string_lossy()),
    }
}

/// A pipeline that prints these bytes. `printf` is built in, so they are in no command line.
pub fn print_bytes(bytes: &[u8]) -> String {
    format!("printf %s '{}' | base64 -d", BASE64_STANDARD.encode(bytes))
}

/// Returns the end of a failed program's output as one line, for an error.
pub fn error_summary(printed: &[u8]) -> String {
    let printed = String::from_utf8_lossy(printed);
    let printed = text::one_line(text::tail(printed.trim(), 1500), 1500);
    if printed.is_empty() { "it failed without a word".into() } else { printed }
}

fn io_error(error: anyhow::Error) -> io::Error {
    io::Error::other(format!("{error:#}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn output_data_and_code_are_told_apart_under_any_chunking() {
        let framed = FramedScript::new("");
        let sent = "banner\nM\na~herMaGk=\nmes~\nbM:7\nleft over".replace('M', &framed.mark);
        for size in 1..sent.len() {
            let chunks: Vec<_> = sent.as_bytes().chunks(size).map(|c| Ok(c.to_vec())).collect();
            let mut call = framed.read_from(futures_util::stream::iter(chunks).boxed());
            let mut output = Vec::new();
            while let Some(more) = call.next().await.unwrap() {
                output.extend(more);
            }
            assert_eq!((&output[..], &call.data()[..]), (&b"a~hermes~\nb"[..], &b"hi"[..]));
            assert_eq!(call.code, Some(7));
        }
    }
}
