//! Walking the syntax tree of a bash script to each simple command, with its input.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hermes_home::worktree::GIT_LOCATION_VARIABLES;
use hermes_proto::env::Env;
use tree_sitter::Node;

use super::Analysis;
use super::protected_paths::ProtectedPaths;
use super::read_only::only_reads;
use super::rules::Rule;
use super::syntax::{self, HereDocument, children};
use super::word::{Variables, Word};

const MAX_SCRIPT_BYTES: usize = 1 << 20;
const MAX_UNROLLED_BYTES: usize = 1500;
const MAX_DEPTH: usize = 200;
const TIMEOUT: Duration = Duration::from_secs(5);
/// A script that cannot be analysed might hide a denied command, so no policy may allow it.
const TOO_COMPLEX: &str =
    "the command is too long or nested too deeply to check; put it in a file with write_file";

/// The directory and environment in which a script starts, and the paths to protect from it.
pub struct ShellContext {
    pub protected: ProtectedPaths,
    pub cwd: PathBuf,
    pub env: Env,
}

/// What flows through a pipe, or out of a substitution.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Stream {
    #[default]
    Nothing,
    Text(String),
    /// A file's content or a tool's shell set-up. To run it is like running a script.
    Local,
    /// The ids of processes that were found by name.
    Pids,
    Download,
    Unknown,
}

impl Stream {
    pub fn and(self, next: Self) -> Self {
        match (self, next) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (Self::Download, _) | (_, Self::Download) => Self::Download,
            (Self::Text(first), Self::Text(second)) => Self::Text(first + "\n" + &second),
            _ => Self::Unknown,
        }
    }
}

pub fn analyze(script: &str, input: &Stream, context: &ShellContext) -> Analysis {
    let mut analyzer = Analyzer {
        context,
        analysis: Analysis::default(),
        cwd: Some(context.cwd.clone()),
        variables: Variables::default(),
        downloads: Vec::new(),
        current: Arc::default(),
        documents: Vec::new(),
        parsed: 0,
        sourced: false,
        remote: false,
        paths_may_mislead: GIT_LOCATION_VARIABLES
            .iter()
            .any(|name| script.contains(name) || context.env.contains_key(*name)),
        depth: 0,
        deadline: Instant::now() + TIMEOUT,
    };
    if script.contains('$') {
        analyzer.variables.count_mentions(script);
    }
    if let Stream::Text(typed) = input {
        analyzer.variables.count_mentions(typed);
        // Earlier input may have set variables and changed the directory.
        (analyzer.sourced, analyzer.cwd) = (true, None);
    }
    analyzer.script(script, input);
    analyzer.analysis
}

/// Walks a script without running it, and collects an `Analysis` of what it would do.
pub struct Analyzer<'a> {
    pub context: &'a ShellContext,
    pub analysis: Analysis,
    /// The script's current directory, which is unknown after a `cd` to a computed path.
    pub cwd: Option<PathBuf>,
    pub variables: Variables,
    /// Names of the files that the script has fetched.
    pub downloads: Vec<String>,
    /// The simple command being examined, as written.
    pub current: Arc<str>,
    pub sourced: bool,
    /// Whether the analysis is inside the command of an `ssh` or a `docker exec`.
    pub remote: bool,
    /// The script has made a link, or points git elsewhere: a path may not lead where it seems to.
    pub paths_may_mislead: bool,
    pub documents: Vec<HereDocument>,
    /// How many bytes have been parsed so far, over all nested scripts.
    parsed: usize,
    depth: usize,
    deadline: Instant,
}

impl Analyzer<'_> {
    pub fn flag(&mut self, rule: Rule) {
        let findings = self.analysis.findings.iter().rev();
        let mut own = findings.take_while(|(_, command)| Arc::ptr_eq(command, &self.current));
        if !own.any(|(found, _)| *found == rule) {
            self.analysis.findings.push((rule, self.current.clone()));
        }
    }

    /// Refuses the command. On another machine it only needs approval.
    pub fn refuse(&mut self, cause: &'static str) {
        if self.remote {
            self.flag(Rule::SystemChange)
        } else {
            self.analysis.refusal = Some(cause)
        }
    }

    /// Goes a level down, unless that is past the limits.
    pub fn descend(&mut self, work: impl FnOnce(&mut Self) -> Stream) -> Stream {
        if self.depth >= MAX_DEPTH || Instant::now() > self.deadline {
            self.analysis.refusal = Some(TOO_COMPLEX);
            return Stream::Unknown;
        }
        self.depth += 1;
        let printed = work(self);
        self.depth -= 1;
        printed
    }

    pub fn script(&mut self, script: &str, input: &Stream) -> Stream {
        self.parsed += script.len();
        let within_limits = script.len() <= MAX_SCRIPT_BYTES && self.parsed <= 4 * MAX_SCRIPT_BYTES;
        let parse = || syntax::parse(script, &mut self.documents, self.deadline);
        let Some((ref script, tree)) = within_limits.then(parse).flatten() else {
            self.analysis.refusal = Some(TOO_COMPLEX);
            return Stream::Unknown;
        };
        if self.depth == 0 {
            self.analysis.only_reads = only_reads(tree.root_node(), script);
        }
        let (outer, cwd) = (std::mem::take(&mut self.current), self.cwd.clone());
        if tree.root_node().has_error() {
            self.flag(Rule::Unparsed);
            // Bash may run what the parser lost, so each piece is also read by itself.
            let pieces = script.split(['\n', ';', '&', '|', '(', ')', '`']).map(str::trim);
            for piece in pieces.filter(|piece| !piece.is_empty() && piece.len() < script.len()) {
                self.descend(|analyzer| analyzer.script(piece, &Stream::Nothing));
            }
        }
        let printed = self.visit(tree.root_node(), script, input, &[]);
        (self.current, self.cwd) = (outer, cwd);
        printed
    }

    /// The parser hangs the redirects of a list's last command on the list, so they are handed down.
    pub fn visit(
        &mut self,
        node: Node<'_>,
        script: &str,
        input: &Stream,
        redirects: &[Node<'_>],
    ) -> Stream {
        self.descend(|analyzer| match node.kind() {
            "redirected_statement" => {
                let body = node.child_by_field_name("body");
                let own = children(node).into_iter().filter(|child| Some(*child) != body);
                let all: Vec<_> = own.chain(redirects.iter().copied()).collect();
                match body {
                    Some(body) => analyzer.visit(body, script, input, &all),
                    None => analyzer.redirected(script, input, &all, |_, _, _| Stream::Nothing),
                }
            }
            "list" | "pipeline" | "negated_command" => {
                analyzer.chain(node, script, input, redirects)
            }
            "command" => analyzer.command(node, script, input, redirects),
            _ => analyzer.redirected(script, input, redirects, |analyzer, input, _| {
                analyzer.compound(node, script, input)
            }),
        })
    }

    fn chain(
        &mut self,
        node: Node<'_>,
        script: &str,
        input: &Stream,
        redirects: &[Node<'_>],
    ) -> Stream {
        // `a && b && c` nests to the left, and may be longer than the stack is deep.
        let mut parts = children(node);
        parts.reverse();
        while let Some(first) =
            parts.pop_if(|first| node.kind() == "list" && first.kind() == "list")
        {
            parts.extend(children(first).into_iter().rev());
        }
        let mut printed = Stream::Nothing;
        for (index, part) in parts.iter().rev().enumerate() {
            let redirects = if index + 1 == parts.len() { redirects } else { &[] };
            printed = match node.kind() {
                "pipeline" if index > 0 => self.visit(*part, script, &printed, redirects),
                _ => printed.and(self.visit(*part, script, input, redirects)),
            };
        }
        printed
    }

    fn compound(&mut self, node: Node<'_>, script: &str, input: &Stream) -> Stream {
        let field = |name| node.child_by_field_name(name);
        let text = |node: Option<Node<'_>>| node.map_or("", |node| &script[node.byte_range()]);
        match node.kind() {
            "variable_assignment" => {
                let value =
                    field("value").map(|value| self.word(value, script)).unwrap_or_default();
                if !text(Some(node)).contains("+=") {
                    self.variables.assign(text(field("name")), value);
                }
                return Stream::Nothing;
            }
            "file_redirect" => {
                return self.redirected(script, input, &[node], |_, _, _| Stream::Local);
            }
            "for_statement" => {
                if let Some(printed) = self.unroll_loop(node, script, input) {
                    return printed;
                }
            }
            "function_definition" => {
                let (name, body) = (text(field("name")), text(field("body")));
                let body: String = body.split_whitespace().collect();
                if body.trim_start_matches(['{', '(']).starts_with(&format!("{name}|{name}&")) {
                    self.refuse("it is a fork bomb");
                }
            }
            _ => {}
        }
        let own_shell =
            matches!(node.kind(), "subshell" | "command_substitution" | "process_substitution");
        let cwd = own_shell.then(|| self.cwd.clone());
        let parts = children(node).into_iter();
        let printed =
            parts.fold(Stream::Nothing, |all, part| all.and(self.visit(part, script, input, &[])));
        if let Some(cwd) = cwd {
            self.cwd = cwd;
        }
        printed
    }

    /// Analyses a short loop over known words once for each word.
    fn unroll_loop(&mut self, node: Node<'_>, script: &str, input: &Stream) -> Option<Stream> {
        let name = &script[node.child_by_field_name("variable")?.byte_range()];
        let body = node.child_by_field_name("body")?;
        let values: Vec<_> = node.children_by_field_name("value", &mut node.walk()).collect();
        let unrolled = self.parsed + values.len() * body.byte_range().len();
        let plain = |value: &Node<'_>| !script[value.byte_range()].contains(['$', '`', '(']);
        if values.is_empty() || unrolled > MAX_UNROLLED_BYTES || !values.iter().all(plain) {
            return None;
        }
        self.parsed = unrolled;
        // The number of rounds of a wildcard is unknown, and with it where a `cd` in them ends.
        let (cwd, mut printed) = (self.cwd.clone(), Stream::Nothing);
        for value in values {
            let value = self.word(value, script);
            self.variables.assign(name, value);
            printed = printed.and(self.visit(body, script, input, &[]));
            self.cwd.take_if(|now| Some(&*now) != cwd.as_ref());
        }
        Some(printed)
    }

    fn command(
        &mut self,
        node: Node<'_>,
        script: &str,
        input: &Stream,
        outer: &[Node<'_>],
    ) -> Stream {
        let (mut words, mut redirects, mut printed) = (Vec::new(), Vec::new(), Stream::Nothing);
        for part in children(node) {
            match part.kind() {
                "file_redirect" | "herestring_redirect" => redirects.push(part),
                // An assignment here is for this command's environment only.
                "variable_assignment" => {
                    part.child_by_field_name("value").map(|value| self.word(value, script));
                }
                "subshell" => printed = self.visit(part, script, input, &[]),
                _ => match self.word(part, script) {
                    word if word.splits && word.known_from == 0 => {
                        words.extend(word.text.split_whitespace().map(Word::plain));
                    }
                    word if part.kind() == "concatenation" => words.extend(word.alternatives()),
                    word => words.push(word),
                },
            }
        }
        redirects.extend(outer);
        self.redirected(script, input, &redirects, |analyzer, input, more_words| {
            // Words after a redirect are not in the text, so no allowlist entry may match it.
            let written = if more_words.is_empty() { &script[node.byte_range()] } else { "" };
            let outer = std::mem::replace(&mut analyzer.current, written.into());
            words.extend(more_words);
            let plain = Vec::from_iter(words.iter().map(|word| word.text.as_str()));
            analyzer.analysis.written.push(plain.join(" "));
            let printed = printed.and(analyzer.run(&words, input));
            analyzer.current = outer;
            printed
        })
    }
}
