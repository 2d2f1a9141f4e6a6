//! What the lexer knows of each language: its names, comments, strings and keywords.

/// The lexical rules of a language, or of a few that look alike.
pub struct Language {
    /// Its names after a code fence, and the endings or names of its files.
    names: &'static str,
    pub line_comments: &'static [&'static str],
    pub block_comment: Option<(&'static str, &'static str)>,
    /// The quotes of strings that end with their line at the latest.
    pub quotes: &'static str,
    /// The quotes of strings that may span lines.
    pub long_quotes: &'static [&'static str],
    pub keywords: &'static str,
    pub ignores_case: bool,
    /// Whether a word with a capital letter is a type.
    pub has_types: bool,
    /// A word or string before this character is a key.
    pub key_mark: Option<char>,
}

const BRACES: Language = Language {
    names: "",
    line_comments: &["//"],
    block_comment: Some(("/*", "*/")),
    quotes: "\"'",
    long_quotes: &[],
    keywords: "",
    ignores_case: false,
    has_types: true,
    key_mark: None,
};
const SCRIPT: Language = Language { line_comments: &["#"], block_comment: None, ..BRACES };
const DATA: Language = Language { keywords: "true false null", has_types: false, ..SCRIPT };

static LANGUAGES: &[Language] = &[
    Language {
        names: "rust rs",
        keywords: "as async await break const continue crate dyn else enum extern false fn for if \
            impl in let loop match mod move mut pub ref return self static struct super trait true \
            type unsafe use where while",
        ..BRACES
    },
    Language {
        names: "python py pyi python3 bzl",
        long_quotes: &["\"\"\"", "'''"],
        keywords: "and as assert async await break case class continue def del elif else except \
            False finally for from global if import in is lambda match None nonlocal not or pass \
            raise return self True try while with yield",
        ..SCRIPT
    },
    Language {
        names: "javascript js jsx mjs cjs typescript ts tsx mts",
        long_quotes: &["`"],
        keywords: "as async await break case catch class const continue default delete do else enum \
            export extends false finally for from function if implements import in instanceof \
            interface let new null of private public readonly return static super switch this throw \
            true try type typeof undefined var void while yield",
        ..BRACES
    },
    Language {
        names: "go golang",
        long_quotes: &["`"],
        keywords: "break case chan const continue default defer else fallthrough false for func go \
            goto if import interface map nil package range return select struct switch true type var",
        has_types: false,
        ..BRACES
    },
    Language {
        names: "c h cpp cc cxx hpp c++ objc cu proto",
        keywords: "auto bool break case catch char class const constexpr continue default define \
            delete do double else endif enum extern false float for goto if ifdef ifndef include \
            inline int long namespace new nullptr private public return short signed sizeof static \
            struct switch template this throw true try typedef typename union unsigned using virtual \
            void volatile while",
        ..BRACES
    },
    Language {
        names: "java kotlin kt kts scala csharp cs c# swift dart groovy gradle php zig",
        long_quotes: &["\"\"\""],
        keywords: "abstract async await boolean break case catch class const continue def default do \
            else enum extends false final finally fn for foreach fun func function guard if \
            implements import in int interface let namespace new nil null object override package \
            private protected pub public record return static struct super switch this throw throws \
            true try using val var void when while",
        ..BRACES
    },
    Language {
        names: "bash sh shell zsh fish console make makefile mk dockerfile",
        keywords: "case do done elif else esac exit export fi for function if in local return set \
            then until while FROM RUN COPY ADD ENV ARG CMD ENTRYPOINT WORKDIR EXPOSE USER",
        has_types: false,
        ..SCRIPT
    },
    Language {
        names: "ruby rb rake gemfile elixir ex exs perl pl r julia jl nix",
        keywords: "begin case class def defmodule defp do else elsif end ensure false for function \
            if in let module my nil require rescue return self sub then true unless until use when \
            while yield",
        ..SCRIPT
    },
    Language {
        names: "lua haskell hs",
        line_comments: &["--"],
        keywords: "and break case data do else elseif end false for function if import in let local \
            module nil not of or repeat return then true until where while",
        ..SCRIPT
    },
    Language {
        names: "sql sqlite psql",
        line_comments: &["--"],
        keywords: "add alter and as begin by case commit create default delete distinct drop else \
            end exists from group having in index inner insert into is join key left limit not null \
            on or order primary references select set table then union unique update values when \
            where with",
        ignores_case: true,
        has_types: false,
        ..BRACES
    },
    Language { names: "css scss less", line_comments: &[], key_mark: Some(':'), ..BRACES },
    Language {
        names: "html htm xml svg vue svelte",
        line_comments: &[],
        block_comment: Some(("<!--", "-->")),
        quotes: "\"",
        key_mark: Some('='),
        ..DATA
    },
    Language {
        names: "json jsonc json5 jsonl",
        line_comments: &["//"],
        key_mark: Some(':'),
        ..DATA
    },
    Language { names: "yaml yml", key_mark: Some(':'), ..DATA },
    Language {
        names: "toml ini cfg conf tf hcl",
        long_quotes: &["\"\"\"", "'''"],
        key_mark: Some('='),
        ..DATA
    },
];

/// Finds a language by the word after a code fence, or by the path of a file.
pub fn named(name: &str) -> Option<&'static Language> {
    let name = name.rsplit(['/', '.']).next()?;
    let knows = |language: &&Language| {
        language.names.split(' ').any(|known| known.eq_ignore_ascii_case(name))
    };
    LANGUAGES.iter().find(knows)
}
