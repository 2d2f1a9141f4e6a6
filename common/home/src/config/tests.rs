//! Random files against the readers and editors. `HERMES_FUZZ_ROUNDS` makes the run longer.

use hermes_proto::env::Env;
use serde_json::{Value, json};

use super::{Config, dotenv, edit, file, splice, yaml};

const SAMPLES: &[&str] = &[
    "# top\nmodel:\n  default: m  # which\n  api_key: \"k\"\n\nagent: # empty\nlist:\n- a\n# mid\n- b: 1\n  c: [x, y]\n",
    "model: bare\nagent:\n    max_turns: 5\n    text: |\n      # not a comment\n      é\n\n    list:\n      - a # one\n# end",
    "---\r\nbase: &b\r\n  k: v\r\nagent:\r\n  <<: *b\r\n  text: 'it''s'\r\nmodel: *b\r\nlist: []\r\n...\r\n",
    "{\"model\": {\"default\": \"m\"}, # json\n \"list\": [\"a\",\n \"b\",], agent: }\n",
    "# only a comment",
    "",
];
const DOTENV: &str =
    "# top\nA=1\nexport B = 'two' # c\r\nC=\"x\\\"\ny\"\nD= # none\nE=${A}#${Z:-z}\nA=\nF";
const PIECES: &[&str] = &[
    "\n", "\r\n", "\r", " ", "  ", "\t", ":", ": ", "- ", "#", " #", "\"", "'", "\\", "[", "]",
    "{", "}", ",", "&b ", "*b", "<<", "|", ">", "!!str ", "? ", "---", "~", "null", "off", "1",
    "=", "${", "A", "export ", "é", "🙂", "\u{feff}", "\u{85}", "\u{a0}", "\u{2028}", "\x1b",
    "model", "api_key",
];
const NAMES: &[&str] = &["model", "agent", "list", "default", "text", "k", "0", "2", "new", "on"];

fn rounds() -> impl Iterator<Item = fastrand::Rng> {
    let rounds = std::env::var("HERMES_FUZZ_ROUNDS").map_or(2000, |text| text.parse().unwrap());
    (0..rounds).map(fastrand::Rng::with_seed)
}

fn pick<T: Copy>(rng: &mut fastrand::Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn noise(rng: &mut fastrand::Rng) -> String {
    (0..rng.usize(..5)).map(|_| pick(rng, PIECES)).collect()
}

fn damaged(rng: &mut fastrand::Rng, sample: &str) -> String {
    let mut text = sample.to_owned();
    for _ in 0..rng.usize(..4) {
        let start = text.floor_char_boundary(rng.usize(..=text.len()));
        let end = text.floor_char_boundary(start + rng.usize(..4));
        text.replace_range(start..end, pick(rng, PIECES));
    }
    text
}

fn value(rng: &mut fastrand::Rng) -> Value {
    match rng.u8(..6) {
        0 => json!([noise(rng), 1]),
        1 => json!({noise(rng): {"a": [true]}}),
        2 => json!(rng.u32(..)),
        _ => json!(noise(rng)),
    }
}

fn path(rng: &mut fastrand::Rng) -> Vec<&'static str> {
    (0..rng.usize(1..4)).map(|_| pick(rng, NAMES)).collect()
}

#[test]
fn no_config_makes_a_reader_or_an_edit_panic() {
    for mut rng in rounds() {
        let rng = &mut rng;
        let sample = pick(rng, SAMPLES);
        let (text, path, value) = (damaged(rng, sample), path(rng), value(rng));
        let outcome = std::panic::catch_unwind(|| {
            _ = Config::parse(&text, &Env::default());
            _ = (splice::set(&text, &path, &value), splice::remove(&text, &path));
            _ = edit::without_secrets(&text);
        });
        assert!(outcome.is_ok(), "{text:?} {path:?} {value}");
    }
}

#[test]
fn any_value_can_be_set_in_any_layout_and_removed_and_comments_stay() {
    for mut rng in rounds() {
        let rng = &mut rng;
        let mut text = pick(rng, SAMPLES).to_owned();
        for _ in 0..3 {
            let (path, value) = (path(rng), value(rng));
            let (key, case) = (path.join("."), format!("{text:?} {path:?} {value}"));
            let removes = rng.u8(..4) == 0;
            let edited = if removes {
                splice::remove(&text, &path)
            } else {
                splice::set(&text, &path, &value)
            };
            let edited = match edited {
                Err(error) if error.to_string().contains("is not a section") => continue,
                // Taking an inherited key away would change its source.
                Err(_) if removes && text.contains("<<") => continue,
                edited => edited.unwrap_or_else(|error| panic!("{error}: {case}")),
            };
            let found = yaml::parse(&edited).unwrap().find(&key).map(yaml::Node::to_json);
            assert!(removes || found == Some(value), "{case}");
            for comment in ["# top", "# mid", "# end", "# only a comment"] {
                assert_eq!(edited.contains(comment), text.contains(comment), "{case}");
            }
            text = edited;
        }
    }
}

#[test]
fn a_variable_reads_back_as_it_was_set_and_the_others_stay() {
    for mut rng in rounds() {
        let rng = &mut rng;
        let text = damaged(rng, DOTENV);
        let bytes: Vec<u8> =
            (0..rng.usize(..9)).map(|_| pick(rng, b"\0A=\n\xff\xfe\xd8")).collect();
        _ = file::decode(&bytes);
        let Ok(before) = dotenv::parse(&text) else { continue };
        _ = dotenv::resolve(&before, &Env::default());
        let (name, value) = (pick(rng, &["A", "C", "D", "NEW"]), noise(rng));
        let value = (rng.u8(..4) > 0).then_some(value.as_str());
        let edited = edit::with_variable(&text, &before, name, value).unwrap();
        let all = |bindings: Vec<dotenv::Binding>| -> Env {
            bindings.into_iter().map(|binding| (binding.name, binding.value)).collect()
        };
        let mut expected = all(before);
        expected.remove(name);
        expected.extend(value.map(|value| (name.into(), value.into())));
        assert_eq!(dotenv::parse(&edited).map(|b| all(b).0), Ok(expected.0), "{text:?} {edited:?}");
    }
}

#[test]
fn a_value_set_before_a_comment_takes_none_of_it_along() {
    for text in ["D=\u{feff} # note\n", "D=\"old\"# note\n"] {
        let edited = edit::with_variable(text, &dotenv::parse(text).unwrap(), "D", Some("x"));
        assert_eq!(edited.unwrap(), "D=x # note\n");
    }
}

#[test]
fn dotenv_values_end_where_python_dotenv_ends_them() {
    let env = dotenv::resolve(&dotenv::parse(DOTENV).unwrap(), &Env::default()).unwrap();
    let expected = [("A", ""), ("B", "two"), ("C", "x\"\ny"), ("D", ""), ("E", "1#z")];
    assert_eq!(env.0, Env::from_iter(expected).0);
}

#[test]
fn secrets_are_taken_out_of_a_config_and_all_else_stays() {
    let text = "x: &k sk-1\nmodel:\n  provider: ollama\n  api_key: ollama # local\n  # api_key: sk-2\n\
                delegation: {api_key: *k}\nurl: http://h/?token=3\nbot:\n  token: ${BOT}\n";
    let expected = "x: &k \"\"\nmodel:\n  provider: ollama\n  api_key: \"\" # local\n  # api_key:\n\
                    delegation: {api_key: \"\"}\nurl: \"\"\nbot:\n  token: ${BOT}\n";
    assert_eq!(edit::without_secrets(text).unwrap(), expected);
}
